"""SignatureDefs, to and from the model's signatures."""

from collections.abc import Mapping

from passes.formats.meta_graph.collections import node_name, tensor_names
from passes.ir import Graph, GraphpassError, Model, ShapeAttr, Signature, Value
from passes.ir.interface import DEFAULT_KEY as DEFAULT_KEY
from passes.ir.schema import Proto
from passes.ir.semantics import PLACEHOLDER
from passes.ops.inference import infer_node, infer_shapes

INIT_KEY = "__saved_model_init_op"
NO_SIGNATURE = (
    "has no signatures, so it can be optimized but not run, verified, frozen or converted. "
    "Save it with tf.saved_model.save(..., signatures=...)"
)
_INTERNAL_PREFIX = "__saved_model_"


def _is_internal(key: str) -> bool:
    return key.startswith(_INTERNAL_PREFIX)


def read_signatures(meta: Proto, graph: Graph) -> tuple[dict[str, Signature], list[str]]:
    """The signatures that users call, and the ops that any signature runs without fetching a tensor."""
    signatures, targets = {}, []
    for key in sorted(meta.signature_def):
        inputs, outputs = (_flat(side) for side in _sides(meta.signature_def[key]))
        try:
            ops = {k: name for k, name in outputs.items() if _is_internal(key) or _is_op(graph, name)}
            targets += [graph.node(node_name(name)).name for name in ops.values()]
            if not _is_internal(key):
                signatures[key] = Signature(
                    {k: graph.value(name).name for k, name in inputs.items()},
                    {k: graph.value(name).name for k, name in outputs.items() if k not in ops},
                )
        except GraphpassError as error:
            raise GraphpassError(f"signature {key!r}: {error}") from None
    return signatures, targets


def write_signatures(meta: Proto, model: Model, original: Mapping[str, Signature]) -> None:
    """Bring the SignatureDefs up to date with a model whose signatures were `original` when it was read."""
    for key in list(meta.signature_def):
        if key not in model.signatures and not _is_internal(key):
            del meta.signature_def[key]
    for key, signature in model.signatures.items():
        definition = meta.signature_def[key]
        if signature != original.get(key):
            infer_shapes(model.graph)
            definition.method_name = definition.method_name or "tensorflow/serving/predict"
            for side, names in zip(_sides(definition), (signature.inputs, signature.outputs)):
                side.clear()
                for name, tensor in names.items():
                    _describe(model.graph.value(tensor), side[name])
        for info in definition.inputs.values():
            _narrow(info, model.graph)


def _sides(definition: Proto) -> tuple[Proto, Proto]:
    return definition.inputs, definition.outputs


def _flat(infos: Proto) -> dict[str, str]:
    return {key + suffix: name for key in sorted(infos) for suffix, name in tensor_names(infos[key]).items()}


def _is_op(graph: Graph, name: str) -> bool:
    node = graph.node(node_name(name))
    return not node.outputs and (node.definition is not None or node.op in graph.model.functions)


def _describe(value: Value, info: Proto) -> None:
    info.name, info.dtype = value.name, value.dtype
    ShapeAttr.of(value.shape).write(info.tensor_shape)


def _narrow(info: Proto, graph: Graph) -> None:
    """Take over the sizes that a pass has fixed in the placeholder."""
    if info.name and (node := graph.value(info.name).node).op in PLACEHOLDER:
        infer_node(node)
        narrow_shape(info.tensor_shape, ShapeAttr.of(node.output.shape).dims)


def narrow_shape(proto: Proto, dims: tuple[int | None, ...] | None) -> None:
    """Add what `dims` says to a TensorShapeProto, unless that has another rank."""
    declared = ShapeAttr.from_proto(proto).dims
    if dims is not None and (declared is None or len(declared) == len(dims)):
        merged = [old if new is None else new for new, old in zip(dims, declared or dims)]
        if tuple(merged) != declared:
            proto.Clear()
            ShapeAttr.of(merged).write(proto)
