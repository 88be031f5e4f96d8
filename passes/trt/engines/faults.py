"""Finding the node that keeps a segment from building."""

import bisect
from collections.abc import Sequence

from passes.ir import DType, Function, Node
from passes.ir.copying import copy_model
from passes.ops import infer_shapes
from passes.trt.engines.build import BuildFailure, build_network, compile_network
from passes.trt.engines.settings import EngineSettings, Profile
from passes.trt.network.translate import can_cross, is_short


def first_failing_node(
    function: Function, nodes: Sequence[Node], settings: EngineSettings, profile: Profile | None
) -> Node:
    """The last of the fewest leading nodes that fail too. `nodes` are sorted, and fail as a whole.

    Takes a build for each halving. With no profile, the nodes are only converted.
    """

    def fails(count: int) -> bool:
        if (part := _leading_part(function, nodes[:count])) is None:
            return False
        try:
            network = build_network(part, settings, profile)
            if profile is not None:
                compile_network(network, settings, profile)
        except BuildFailure:
            return True
        return False

    return nodes[bisect.bisect_left(range(len(nodes)), True, lo=1, key=fails) - 1]


def _leading_part(function: Function, nodes: Sequence[Node]) -> Function | None:
    """A copy whose results are what those nodes hand on. None if that is only sizes and lists."""
    infer_shapes(function)
    members = set(nodes)
    results = [
        value
        for node in nodes
        for value in node.outputs
        if not members.issuperset(value.users) and can_cross(value) and value.shape is not None
        # TensorRT treats a size differently once it is an output.
        if value.dtype is DType.FLOAT32 or not is_short(value)
    ]
    if not results:
        return None
    part = copy_model(function.model).functions[function.name]
    while part.result_nodes:
        part.remove_result(0)
    for value in results:
        part.add_result(part.value(value.name))
    return part
