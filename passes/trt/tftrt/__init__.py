"""TF-TRT's models and API. `from passes.trt import tftrt as trt` stands in for its `trt_convert`."""

from passes.trt.tftrt import emit, restore  # noqa: F401 - they register their passes
from passes.trt.tftrt.converter import (
    DEFAULT_TRT_CONVERSION_PARAMS,
    DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
    PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE,
    PROFILE_STRATEGY_OPTIMAL,
    PROFILE_STRATEGY_RANGE,
    PROFILE_STRATEGY_RANGE_OPTIMAL,
    TrtConversionParams,
    TrtGraphConverterV2,
    TrtPrecisionMode,
    supported_profile_strategies,
)

# Their names in `tf.experimental.tensorrt`.
Converter, ConversionParams = TrtGraphConverterV2, TrtConversionParams

__all__ = [
    "DEFAULT_TRT_CONVERSION_PARAMS",
    "DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES",
    "PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE",
    "PROFILE_STRATEGY_OPTIMAL",
    "PROFILE_STRATEGY_RANGE",
    "PROFILE_STRATEGY_RANGE_OPTIMAL",
    "ConversionParams",
    "Converter",
    "TrtConversionParams",
    "TrtGraphConverterV2",
    "TrtPrecisionMode",
    "supported_profile_strategies",
]
