"""Graphs made from seeds and built by TensorFlow, valid by construction."""
