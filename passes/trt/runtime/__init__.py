"""Runs TensorRT plans on a GPU, with no TensorFlow."""

from passes.trt.runtime.arrays import DeviceArray
from passes.trt.runtime.engine import Engine
from passes.trt.runtime.errors import EngineError, NoGpuError, PlanError, ShapeRangeError
from passes.trt.runtime.queue import Queue

__all__ = ["DeviceArray", "Engine", "EngineError", "NoGpuError", "PlanError", "Queue", "ShapeRangeError"]
