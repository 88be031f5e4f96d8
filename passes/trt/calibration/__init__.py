"""Measuring a model on sample inputs, and choosing each layer's precision from what was seen."""
