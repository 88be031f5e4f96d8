"""Compare two models through the runners that come with them, and find the pass at fault."""
