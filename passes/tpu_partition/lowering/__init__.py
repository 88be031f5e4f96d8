"""The steps of `lower-tpu`, which `passes.tpu_partition.lower` puts in order."""
