"""A SavedModel's folder: finding its files, freezing its variables and writing it."""
