"""Graphs drawn by Hypothesis and built by TensorFlow, valid by construction."""
