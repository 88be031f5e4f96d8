"""Comparing one engine with its native function, and finding the first node at which they part."""

from collections.abc import Collection, Sequence

from bindings import tensorrt
from passes.ir import Array, Function, Node, Value
from passes.ir.traversal import ancestors
from passes.testing.backend import Interpreted, InterpreterBackend
from passes.trt.engines.build import build_plan, translate
from passes.trt.engines.expected import expected_outputs, run_native
from passes.trt.engines.node import EngineNode
from passes.trt.engines.settings import EngineSettings, Profile
from passes.trt.engines.specialize import specialize
from passes.trt.network.translate import can_cross
from passes.trt.runtime.profiles import best_profile
from passes.trt.serving.backend import Backend
from passes.trt.serving.self_check import run_once
from passes.verify.tolerance import Tolerance, difference

_SHOWN_LAYERS = 8


def diagnose(
    engine: EngineNode, inputs: Sequence[Array], tolerance: Tolerance, backend: Backend
) -> str | None:
    """What is wrong with the engine on these inputs; None if its outputs agree."""
    plans = [plan for plan in engine.plans if plan.tensorrt == tensorrt.version()]
    shapes = [array.shape for array in inputs]
    index = best_profile([plan.profile for plan in plans], shapes)
    profile = tuple((shape, shape, shape) for shape in shapes) if index is None else plans[index].profile
    if is_interpreted := isinstance(backend, InterpreterBackend):
        plan = None
    else:
        plan = build_plan(engine.function, engine.settings, profile) if index is None else plans[index].read()
    outputs = run_once(backend, backend.load(plan, None, engine, profile), inputs)
    for position, (want, got) in enumerate(
        zip(expected_outputs(engine.function, inputs, tolerance), outputs)
    ):
        if (problem := difference(want.array, got, tolerance, want.slack)) is not None:
            culprit = _first_wrong_node(engine, profile, inputs, tolerance)
            if culprit is None and not is_interpreted:
                culprit = "its layers are right in the network interpreter, so TensorRT miscompiled the plan"
            heading = f"engine at fault: {engine.node.name} ({engine.settings.precision})"
            return "\n".join([heading, f"its output {position} {problem}", *filter(None, [culprit])])
    return None


def _first_wrong_node(
    engine: EngineNode, profile: Profile, inputs: Sequence[Array], tolerance: Tolerance
) -> str | None:
    """In the interpreter. Every tensor that keeps its name through the fusions becomes an output."""
    fused = specialize(engine.function, profile, engine.settings)
    plain = specialize(engine.function, profile, EngineSettings(pipeline=""))
    counterparts = {value.name: value for value in _inner_values(plain)}
    counterparts |= {ours.name: theirs for ours, theirs in zip(fused.results, plain.results)}
    watched = [value for value in _inner_values(fused) if value.name in counterparts]
    skipped = len(fused.results)
    for value in watched:
        fused.add_result(value)
        plain.add_result(counterparts[value.name])
    network = translate(fused, engine.settings)
    pairs = zip(run_native(plain, inputs)[skipped:], Interpreted(network)(inputs)[skipped:])
    for value, (want, got) in zip(watched, pairs):
        if (problem := difference(want, got, tolerance)) is not None:
            suspects = _suspects(value.node, {each.node for each in watched})
            # The last layers only mark the outputs.
            count, scopes = network.definition.num_layers - len(fused.results), {n.name for n in suspects}
            names = (network.definition.get_layer(index).name for index in range(count))
            layers = [name for name in names if name.rpartition("#")[0] in scopes][-_SHOWN_LAYERS:]
            ops = " after ".join(node.op for node in suspects)
            where = f"node {value.node.name!r} ({ops}), built as {', '.join(layers) or 'no layer'}"
            return f"first layer at fault: {where}\nits result {problem}"
    return None


def _inner_values(function: Function) -> list[Value]:
    nodes = (node for node in function.sorted_nodes() if node.inputs)
    return [value for node in nodes for value in node.outputs if value.is_used and can_cross(value)]


def _suspects(node: Node, compared: Collection[Node]) -> list[Node]:
    """The node, and those before it that a fusion added, which have nothing to be compared with."""
    return [
        *ancestors([node], stop_at=lambda each: each is not node and (each in compared or not each.inputs))
    ]
