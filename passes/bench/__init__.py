"""Time a model fairly. This is what `graphpass bench` runs; the command and its JSON are the interface."""
