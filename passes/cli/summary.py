"""What `graphpass inspect` tells, as JSON."""

from typing import Any

from passes import formats
from passes.ir import GraphpassError, Model, ShapeAttr, Value
from passes.ir.opdefs import find_op
from passes.manager.report import count_ops
from passes.ops import infer_shapes
from passes.tpu_partition import describe_tpu
from passes.trt.engines.node import EngineNode, Plan, find_engines

FORMAT_VERSION = 1


def summarize(model: Model) -> dict[str, Any]:
    graph, ops = model.graph, count_ops(model)
    infer_shapes(graph)
    constants = [node.output.tensor for each in model.graphs for node in each.find("Const")]
    weights = [*filter(None, constants), *model.variables.values()]
    return {
        "version": FORMAT_VERSION,
        "format": formats.origin_of(model).kind,
        "tags": formats.origin_of(model).tags,
        "producer": model.producer,
        "signatures": {
            key: {
                side: {name: _port(graph.value(tensor)) for name, tensor in tensors.items()}
                for side, tensors in (("inputs", signature.inputs), ("outputs", signature.outputs))
            }
            for key, signature in model.signatures.items()
        },
        "nodes": ops.total(),
        "functions": len(model.functions) + len(model.templates),
        "variables": len(model.variables),
        "weight_bytes": sum(tensor.nbytes for tensor in weights),
        "ops": dict(ops.most_common()),
        "unknown_ops": sorted(
            op for op in ops if not (find_op(op) or op in model.functions or op in model.templates)
        ),
        "engines": [_engine(engine) for engine in find_engines(model)],
        "tpu": describe_tpu(model),
    }


def _port(value: Value) -> dict[str, Any]:
    return {"tensor": value.name, "dtype": str(value.dtype), "shape": ShapeAttr.of(value.shape).dims}


def _engine(engine: EngineNode) -> dict[str, Any]:
    return {
        "node": engine.node.name,
        "graph": engine.node.graph.name,
        "precision": engine.settings.precision,
        "nodes": len(engine.function),
        "plans": [
            {"profile": plan.profile, "tensorrt": plan.tensorrt, "bytes": plan.size, "fault": _fault(plan)}
            for plan in engine.plans
        ],
    }


def _fault(plan: Plan) -> str | None:
    try:
        plan.read()
    except GraphpassError as error:
        return str(error)
    return None
