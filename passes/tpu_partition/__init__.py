"""Validate, canonicalize, partition and lower TPU graphs. Importing this registers the passes."""

from passes.tpu_partition.markers import uses_tpu

__all__ = ["uses_tpu"]
