"""Validate, canonicalize, partition and lower TPU graphs. Importing this registers the passes."""

from passes.tpu_partition import canonicalize, lower, partition, validate  # noqa: F401
from passes.tpu_partition.describe import describe_tpu
from passes.tpu_partition.markers import uses_tpu

__all__ = ["describe_tpu", "uses_tpu"]
