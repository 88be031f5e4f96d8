"""A GraphDef in and a GraphDef out, in memory."""

from collections.abc import Iterable, Sequence
from typing import Any

from passes.formats import graph_def_bytes, load
from passes.ir import GraphpassError
from passes.manager.context import Hook
from passes.manager.pipeline import Pipeline


def optimize(
    graph_def: Any,
    pipeline: Any = "default",
    *,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    hooks: Sequence[Hook] = (),
) -> Any:
    """Run a pipeline on a GraphDef, which stays as it is, and return a new one of the same Python type.

    Bytes give bytes. A MetaGraphDef gives its GraphDef, as `tf_optimizer.OptimizeGraph` does; its `train_op`
    collection and its signatures name the outputs. Otherwise, inputs and outputs left out are inferred.
    """
    if hasattr(graph_def, "collection_def"):
        outputs = outputs or _fetches(graph_def) or None
        graph_def = graph_def.graph_def
    is_bytes = isinstance(graph_def, bytes | bytearray | memoryview)
    if not (is_bytes or hasattr(graph_def, "node")):
        raise GraphpassError(
            f"optimize takes a GraphDef, not a {type(graph_def).__name__}: "
            "read other models with passes.load, and give them to Pipeline.run"
        )
    model = load(graph_def, inputs=inputs, outputs=outputs)
    Pipeline(pipeline).run(model, hooks=hooks)
    serialized = graph_def_bytes(model)
    return serialized if is_bytes else type(graph_def).FromString(serialized)


def _fetches(meta: Any) -> list[str]:
    names = list(meta.collection_def["train_op"].node_list.value) if "train_op" in meta.collection_def else []
    infos = (info for key in sorted(meta.signature_def) for info in meta.signature_def[key].outputs.values())
    return names + sorted(info.name for info in infos if info.name)
