"""Serving a converted model, with or without TensorFlow."""

from passes.trt.serving.kernels import compile_kernels
from passes.trt.serving.model import ServedModel, load
from passes.trt.serving.statistics import FallbackError, FallbackWarning, Statistics

__all__ = ["FallbackError", "FallbackWarning", "ServedModel", "Statistics", "compile_kernels", "load"]
