"""The order of a conversion's passes. Importing this registers them, the fusions and the pipeline `trt`."""

from collections.abc import Callable

from passes.core import declare_variables, lower_recurrent, raise_control_flow  # noqa: F401
from passes.core.open_calls import has_closed_calls
from passes.ir import GraphpassError, Model
from passes.manager import register_condition, register_pipeline
from passes.ops.tftrt import uses_tftrt
from passes.stablehlo import uses_stablehlo
from passes.tpu_partition.markers import uses_tpu
from passes.trt import fusions  # noqa: F401
from passes.trt.conversion import (  # noqa: F401
    build_engines,
    choose_precision,
    compile_kernels,
    outline_segments,
    store_probes,
)
from passes.trt.conversion.prepare import has_engines

# What runs before the optimizer, each pass with the name and the test of the models that need it.
LOWERINGS: list[tuple[str, str, Callable[[Model], bool]]] = [
    ("dissolve-engines", "has-engines", has_engines),
    ("restore-tftrt", "has-tftrt-ops", uses_tftrt),
    ("lower-tpu", "has-tpu-ops", uses_tpu),
    ("lower-stablehlo", "has-stablehlo", uses_stablehlo),
    ("open-calls", "has-closed-calls", has_closed_calls),
]
# These follow the optimizer, whose frozen weights, shapes and resolved branches they need.
LATE_LOWERINGS = (
    "if{check=has-undeclared-variables}(declare-variables),"
    "if{check=has-v1-control-flow}(raise-control-flow,default),"
    "if{check=has-fused-recurrent-ops}(lower-recurrent,default)"
)

for _, _condition, _test in LOWERINGS:
    register_condition(_condition)(_test)

register_pipeline(
    "trt",
    "".join(f"if{{check={condition}}}({name})," for name, condition, _ in LOWERINGS)
    + f"default,{LATE_LOWERINGS},outline-segments,choose-precision,build-engines",
    "What `graphpass trt` runs when it is given no flags.",
)


def check_tftrt_precision(precision: str) -> None:
    if precision not in ("fp32", "fp16"):
        raise GraphpassError(f"TF-TRT nodes can be written in fp32 or fp16, not {precision}")
