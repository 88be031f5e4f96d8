"""GraphDef, to and from the IR."""
