"""Turning IR nodes into the layers of a TensorRT network."""
