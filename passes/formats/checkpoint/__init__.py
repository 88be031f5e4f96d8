"""TensorFlow's checkpoints (tensor bundles): a sorted table, PREFIX.index, that points into data shards."""

from passes.formats.checkpoint.reader import Checkpoint
from passes.formats.checkpoint.writer import CheckpointWriter

__all__ = ["Checkpoint", "CheckpointWriter"]
