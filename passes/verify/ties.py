"""Which tensors can jump when a product is rounded differently, as an argmax does between near ties."""

from passes.ir import Graph, Node
from passes.ops import traits

PRODUCTS = frozenset({*traits.MATRIX_PRODUCT, *traits.CONVOLUTION, *traits.TRANSPOSED_CONVOLUTION, "Einsum"})
_STEP_FUNCTIONS = frozenset(
    """ArgMax ArgMin Bucketize Ceil Equal Floor FloorDiv FloorMod Greater GreaterEqual InTopKV2 Less LessEqual
    MaxPoolWithArgmax NotEqual Rint Round Sign TopK TopKV2""".split()  # noqa: SIM905
)
_SHAPE_OPS = ("Rank", "Shape", "ShapeN", "Size")


def after_ties(graph: Graph) -> set[Node]:
    """The nodes that depend on a step function of a product. A call counts as every op in its functions."""
    rounded: set[Node] = set()
    found: set[Node] = set()
    functions = graph.model.functions
    for node in graph.sorted_nodes():
        called = [
            functions[name] for name in graph.model.reachable_functions(node.callees) if name in functions
        ]
        nodes = [node, *(each for function in called for each in function)]
        sources = [value.node for value in node.inputs]
        if any(each.op in PRODUCTS for each in nodes) or (
            node.op not in _SHAPE_OPS and not rounded.isdisjoint(sources)
        ):
            rounded.add(node)
        if not found.isdisjoint(sources) or (node in rounded and any(map(_is_step_function, nodes))):
            found.add(node)
    return found


def _is_step_function(node: Node) -> bool:
    if not node.inputs or not node.inputs[0].dtype.is_floating:
        return False
    is_truncation = node.op == "Cast" and not node.output.dtype.is_floating
    return is_truncation or node.op in _STEP_FUNCTIONS or "NonMaxSuppression" in node.op
