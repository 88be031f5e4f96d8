"""Building engines, and storing them in a model."""
