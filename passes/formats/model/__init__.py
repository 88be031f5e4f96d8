"""Loading and saving a model of any format."""
