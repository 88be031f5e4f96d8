"""Finding the loops of `tf.image.non_max_suppression_padded`, so that one kernel can serve them.

keras-hub, KerasCV and the Model Garden each have a port, which slices its tiles in another way. So the
loop's condition and its readers are matched by pattern, and its body by running it beside the kernel's
reference on boxes that cover each rule.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from passes import ops
from passes.execute.schedule import CallPath, Run, Scheduler, Step, nodes_for
from passes.ir import Array, DType, Function, Graph, GraphpassError, Model, Node, Tensor, Value, is_pure
from passes.ir.library import is_marked
from passes.ir.outlining import Subgraph, extract_function, substitute
from passes.ir.semantics import ARG, WHILE
from passes.manager.patterns import Captures, Const, Either, Op
from passes.ops import CannotEvaluate
from passes.ops.registry import require
from passes.ops.reproducibility import waived
from passes.ops.sizes import array_of, known_array, known_int, with_rank
from passes.trt.plugins.plugin import KERNEL_ATTR
from passes.trt.plugins.tiled_suppression import LARGEST_TILE, NAME, TILE_ATTR, suppress_tile

_CONDITION = Op(
    "LogicalAnd",
    Op("Less", Op("Min|Squeeze|Reshape", "found", ...), "limit"),
    Op("Less", "turn", "tiles"),
)
_COUNTDOWN = Op("Range", "count", Const(equal_to=0), Const(equal_to=-1), name="range")
_IS_KEPT = Op("Greater", "kept", Const(equal_to=0), name="positive", single_use=True)
_FIRST_KEPT = Op(
    "TopKV2",
    Op(
        "Mul",
        Op(
            "Cast",
            Op("Any", _IS_KEPT, Const(equal_to=2), name="any", single_use=True),
            name="cast",
            single_use=True,
        ),
        Either(Const("ranks"), Op("ExpandDims|Reshape", _COUNTDOWN, "_", name="row")),
        name="product",
        single_use=True,
    ),
    "limit",
    sorted=True,
)
_PROBED_TILES = 3


@dataclass
class _Match:
    loop: Node
    # The positions of the loop's variables.
    boxes: int
    found: int
    turn: int
    threshold: Value
    limit: Value
    tile: int
    # Sorted. The last two give the kernel's outputs.
    nodes: list[Node]


def outline_tiled_suppression(model: Model) -> list[Node]:
    """Replaces each such loop with a call that TensorFlow runs as before, and returns the calls."""
    outlined = {name for graph in model.graphs for node in graph if is_marked(node) for name in node.callees}
    loops = [
        node for graph in model.graphs if graph.name not in outlined for node in graph if node.op in WHILE
    ]
    calls = []
    for loop in loops:
        # The usual kernels refuse long sums, which may round otherwise than TensorFlow's.
        try:
            with waived():
                match = _match(loop)
                _probe(match)
        except (CannotEvaluate, GraphpassError):
            continue
        calls.append(_outline(match))
    return calls


def _match(loop: Node) -> _Match:
    condition, body = (loop.graph.model.functions.get(loop.attr(key).name) for key in ("cond", "body"))
    if condition is None or body is None or sum(node.op in WHILE for node in body) != 2:
        raise CannotEvaluate("it does not hold two loops")
    test = _first_match(_CONDITION, condition.results[0].node)
    require(test["found"].node.op == test["turn"].node.op == ARG, "it tests no variables")
    found, turn = (condition.arguments.index(test[key]) for key in ("found", "turn"))
    limit, tiles = (_outside(loop, body, test[key]) for key in ("limit", "tiles"))
    ops.infer_shapes(loop.graph)
    require(is_pure(loop) and known_int(loop.inputs[turn]) == 0, "it does not start at the first tile")
    require(_is_zeros(loop.inputs[found]), "its counts do not start at 0")

    used = [value for value in loop.outputs if value.is_used and value.index != found]
    require(len(used) == 1 and used[0].dtype is DType.FLOAT32, "it has other results")
    valid, top = _reader(loop.outputs[found]), _reader(used[0])
    for _ in range(4):
        top = _reader(top.outputs[0])
    tail = _first_match(_FIRST_KEPT, top)
    bound = _first_match(Op("Minimum", "found", "limit"), valid, found=loop.outputs[found])["limit"]
    require(_are_equal(limit, tail["limit"]) and _are_equal(limit, bound), "the limits differ")
    require(
        not top.outputs[1].is_used and top.outputs[0].dtype is DType.INT32, "the ranks are not all it needs"
    )

    threshold = _first_match(Op("GreaterEqual", Op("RealDiv"), "threshold"), *body)["threshold"]
    start = _first_match(Op("Mul", "turn", "tile"), *body, turn=body.arguments[turn])
    tile = int(array_of(_outside(loop, body, start["tile"])).max(initial=0))
    require(0 < tile <= LARGEST_TILE and _covers_all_boxes(tail, tiles, tile), "the tiles do not fit")
    # A long constant may be left as a Range, which need not be computed for the kernel.
    nodes = [tail[key] for key in ("range", "row") if key in tail]
    nodes = nodes if all(node.output.has_one_use for node in nodes) else []
    nodes += [loop, *(tail[key] for key in ("positive", "any", "cast", "product")), top, valid]
    require(
        not any(node.is_pinned or (node.control_inputs and node is not loop) for node in nodes),
        "it is fetched, or waits",
    )
    return _Match(loop, used[0].index, found, turn, _outside(loop, body, threshold), limit, tile, nodes)


def _first_match(pattern: Op, *nodes: Node, **given: Value) -> Captures:
    for node in nodes:
        for captures in pattern.match_node(node, given) if node.op in pattern.ops else ():
            return captures
    raise CannotEvaluate("the pattern does not match")


def _reader(value: Value) -> Node:
    require(value.has_one_use and not value.is_output, "a value has other readers")
    (reader,) = value.users
    require(reader.outputs, "a value leaves the function")
    return reader


def _outside(loop: Node, body: Function, value: Value) -> Value:
    """A constant of the loop's body or condition as it is; a loop invariant as the value that enters."""
    if value.tensor is not None:
        return value
    function = value.node.graph
    if not isinstance(function, Function) or value.node.op != ARG:
        raise CannotEvaluate("a setting is computed in the loop")
    position = function.arguments.index(value)
    require(body.results[position] is body.arguments[position], "a setting changes in the loop")
    return loop.inputs[position]


def _are_equal(a: Value, b: Value) -> bool:
    return a is b or np.array_equal(array_of(a), array_of(b))


def _is_zeros(value: Value) -> bool:
    return not array_of(value.node.inputs[1] if value.node.op == "Fill" else value).any()


def _covers_all_boxes(tail: Captures, tiles: Value, tile: int) -> bool:
    """Whether the ranks count down to 1 from the number of boxes that the loop can reach."""
    if (known := known_array(tiles)) is None:
        divisor = _first_match(Op("FloorDiv", "count", "tile"), tiles.node, count=tail.get("count", tiles))
        return known_int(divisor["tile"]) == tile
    if "ranks" in tail:
        return np.array_equal(tail["ranks"], [np.arange(int(known) * tile, 0, -1)])
    return known_int(tail["count"]) == int(known) * tile and with_rank(tail["row"].output, 2)[0] == 1


class _InNumpy(Scheduler):
    def kernel(self, node: Node, path: CallPath) -> Step:
        return lambda run, inputs: ops.evaluate(node, inputs)


def _probe(match: _Match) -> None:
    """Raises CannotEvaluate unless the first turns of the loop do what the kernel does."""
    loop, tile = match.loop, match.tile
    body = loop.graph.model.functions[loop.attr("body").name]
    batch, count, _ = with_rank(loop.inputs[match.boxes], 3)
    shape = (
        batch if isinstance(batch, int) else 2,
        count if isinstance(count, int) else tile * _PROBED_TILES,
    )
    threshold = known_array(match.threshold)
    threshold = np.array(0.5, np.float32) if threshold is None else threshold
    require(not threshold.ndim and threshold > 0, "the kernel needs a positive threshold")

    state = [
        threshold if x is match.threshold else _value_at(x, dict(zip((batch, count), shape)))
        for x in loop.inputs
    ]
    boxes = _probe_boxes(*shape, tile, float(threshold))
    state[match.boxes], state[match.found] = boxes.copy(), np.zeros(shape[0], np.int32)
    step = _InNumpy().schedule(body.arguments, body.results, nodes_for(body, body.arguments, body.results))
    for turn in range(min(shape[1] // tile, _PROBED_TILES)):
        start, stop = turn * tile, (turn + 1) * tile
        for image in boxes:
            image[start:stop] = suppress_tile(image[:start], image[start:stop], threshold)
        state = step(Run(), state)
        wanted = boxes, (boxes[:, :stop] > 0).any(axis=2).sum(axis=1), turn + 1
        got = state[match.boxes], state[match.found], state[match.turn]
        require(all(map(np.array_equal, got, wanted)), "the body computes something else")


def _value_at(value: Value, sizes: dict[Any, int]) -> Array:
    """What a loop's operand is for boxes of those sizes. Where that is unknown, a value that fits no op."""
    if (known := known_array(value)) is not None:
        return known
    elements = [sizes.get(each, each) for each in value.elements or [None]]
    if not all(isinstance(each, int) for each in elements):
        return np.array(None)
    return np.array(elements, value.dtype.numpy).reshape(-1 if value.shape else ())


def _probe_boxes(batch: int, count: int, tile: int, threshold: float) -> Array:
    """Clusters, with chains of overlaps; some tiny, some with no positive coordinate; and exact ties."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 0.3, (batch, count, 4)) + np.array([0, 0, 0.5, 0.5])
    corners[..., ::2] += rng.integers(-2, tile // 4 + 1, (batch, count, 1)) - 1
    corners[..., 1::2] -= rng.integers(0, 2, (batch, count, 1))
    corners *= rng.choice([1, 1e-4], (batch, count, 1), p=[0.8, 0.2])
    corners[:, [0, min(1, count - 1), tile % count]] = [0, 2, threshold, 3]
    corners[:, 0] = [0, 2, 1, 3]
    corners[:, 2:4] = [0, -2e-5, 1e-5, -1e-5]  # Equal, but kept apart by the epsilon in the union.
    return np.asarray(corners, np.float32)


def _outline(match: _Match) -> Node:
    graph, (top, valid) = match.loop.graph, match.nodes[-2:]
    settings = [x if x.tensor is None else _constant(graph, x.tensor) for x in (match.threshold, match.limit)]
    leading = [match.loop.inputs[match.boxes], *settings]
    inputs = leading + [value for value in Subgraph.of(match.nodes).inputs if value not in leading]
    subgraph = Subgraph(match.nodes, inputs, [top.outputs[0], valid.output])
    function = extract_function(subgraph, "graphpass_tiled_nms")
    _restore_batch_size(function)
    call = substitute(subgraph, function, {})
    call.set_attr(KERNEL_ATTR, NAME.encode())
    call.set_attr(TILE_ATTR, match.tile)
    return call


def _restore_batch_size(function: Function) -> None:
    """The loop forgets it, and the engine after the call needs it for its range of shapes."""
    boxes = function.arguments[0]
    first = _constant(function, Tensor.of(np.int32(0)))
    batch = function.add("GatherV2", [function.add("Shape", [boxes]).output, first, first]).output
    top = function.results[0].node
    for result, sizes in zip(function.result_nodes, ([batch, top.inputs[1]], [batch])):
        shape = function.add("Pack", sizes).output
        result.set_input(0, function.add("Reshape", [result.inputs[0], shape]).output)


def _constant(graph: Graph, tensor: Tensor) -> Value:
    return graph.add("Const", attrs={"value": tensor, "dtype": tensor.dtype}).output
