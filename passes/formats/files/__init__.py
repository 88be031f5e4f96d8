"""Bytes on disk: atomic output, protobuf's wire format and NumPy's files."""
