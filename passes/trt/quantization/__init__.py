"""INT8: which products can use it, and the nodes that make them."""
