"""Searching for faster fusions on the user's GPU. Importing this registers the pass `tune`."""

from passes.trt.tuning import tune_engines  # noqa: F401
