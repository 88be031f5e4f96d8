"""Choosing the precision of each layer, from analysis and from samples."""
