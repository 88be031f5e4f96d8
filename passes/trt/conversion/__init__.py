"""Assembling the conversion's pipeline, and reporting what it did."""
