"""Fold the ops that have no NumPy kernel by running them in TensorFlow."""

import re

from bindings.tensorflow import library, plain_session
from passes.core._folding import MAX_BYTES, MAX_GROWTH, Folder, constant_inputs
from passes.core.fold_constants import fold_constant
from passes.formats import graph_def_bytes
from passes.ir import Array, GraphpassError, Model, Node, Tensor
from passes.manager import Builder, Context, Outcome, apply_rules, register_pass, rule
from passes.ops import CannotEvaluate, has_kernel

# TensorFlow marks no state on these, yet they touch files, devices, debuggers or a session's resources.
_NEVER_RUN = re.compile(
    r"_|Copy|Debug|DecodeProto|EncodeProto|Fact$|FakeParam|GenerateVocab|Mlir|Stack|StatelessRandomGet|TensorArray"
)
# TensorFlow is not even asked for a result that it says has more elements.
_MAX_ELEMENTS = 1 << 26


@rule("*")
def fold_in_tensorflow(build: Builder, folder: Folder) -> Outcome:
    node = build.node
    if constant_inputs(node) is None or has_kernel(node.op) or node.op == "IdentityN":
        return None
    return None if node.callees or _NEVER_RUN.match(node.op) else folder.fold(build, _run)


def _run(node: Node, inputs: list[Array]) -> list[Array]:
    """Run a copy of the node, alone and on the CPU."""
    model = Model()
    model.header.versions.CopyFrom(node.graph.model.header.versions)
    operands = [
        model.graph.add("Const", attrs={"dtype": value.dtype, "value": Tensor.of(array, value.dtype)}).output
        for value, array in zip(node.inputs, inputs)
    ]
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("_")}
    tf = library()
    try:
        copy = model.graph.add(node.op, operands, attrs, device="/device:CPU:0")
        with plain_session() as session, session.graph.as_default():
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def_bytes(model)), name="")
            outputs = [session.graph.get_tensor_by_name(value.name) for value in copy.outputs]
            if any((tensor.shape.num_elements() or 0) > _MAX_ELEMENTS for tensor in outputs):
                raise CannotEvaluate("the result is too large")
            results: list[Array] = session.run(outputs)
    except (tf.errors.OpError, GraphpassError, ValueError) as error:
        raise CannotEvaluate(f"TensorFlow cannot run {node.op} on its inputs") from error
    return results


@register_pass("fold-with-tensorflow")
def fold_with_tensorflow(
    model: Model, context: Context, *, max_bytes: int = MAX_BYTES, max_growth: int = MAX_GROWTH
) -> None:
    """Replace ops on constants by the results that the installed TensorFlow gives on this machine's CPU.

    It does what `fold-constants` does, and folds the ops that have no kernel there, within the same
    budget. It needs the `tf` extra once it finds such an op. Only ops without state are run: never ones that
    read files, print, call Python or call functions. An op that fails stays. A result that depends on the
    platform becomes this machine's.

    Example: `MatrixInverse(c)` becomes a constant.
    """
    folder = Folder(model, max_bytes, max_growth)
    apply_rules(model, [fold_constant.bind(folder=folder), fold_in_tensorflow.bind(folder=folder)], context)
