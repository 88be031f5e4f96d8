"""TF-TRT's models and API. `from passes.trt import tftrt as trt` stands in for its `trt_convert`."""

from passes.trt.tftrt import emit, restore  # noqa: F401 - they register their passes
from passes.trt.tftrt.converter import (
    DEFAULT_TRT_CONVERSION_PARAMS,
    TrtConversionParams,
    TrtGraphConverterV2,
    TrtPrecisionMode,
)

__all__ = ["DEFAULT_TRT_CONVERSION_PARAMS", "TrtConversionParams", "TrtGraphConverterV2", "TrtPrecisionMode"]
