"""Seeded generation of small graphs around one op."""

import importlib
import inspect
import pkgutil
import random
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

import passes
from bindings.tensorflow import plain_session
from passes.formats import graph_def_bytes
from tests import graphs
from tests.trt.converters.pack import Case, is_fused

FLOATS = ("float32", "float32", "float32", "float32", "float16", "bfloat16")
# For ops whose CPU kernel lacks 16 bits, or rounds at every step in them.
FLOAT32 = ("float32",)
INTEGERS = ("int32", "int64")
NUMBERS = FLOATS + INTEGERS
ANY_TYPE = (*NUMBERS, "bool", "uint8")

_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2, "bf16": 6e-2}
_generators = {}


def raw(op, *inputs, **attrs):
    """The op, with its inputs by position."""
    function = getattr(tf.raw_ops, op)
    return function(**dict(zip(inspect.signature(function).parameters, inputs)), **attrs)


def cases(*ops, count=4, producer=None):
    """Register `function(draw, op)`, which builds a graph holding the op and returns its outputs.

    `producer` is an old graph version, for ops that TensorFlow has since withdrawn.
    """

    def register(function):
        for op in ops:
            _generators.setdefault(op, []).append((function, count, producer))
        return function

    return register


def generators():
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("cases"))]):
        importlib.import_module(f"tests.trt.converters.cases.{module.name}")
    return _generators


def cases_of(op, scale=1):
    """`scale` multiplies the number of cases."""
    for function, count, producer in generators()[op]:
        for number in range(count * scale):
            yield make_case(function, op, number, producer)


def make_case(function, op, number=0, producer=None):
    name = f"{op}-{function.__name__}-{number}"
    with plain_session() as session, session.graph.as_default():
        if producer is not None:
            tf.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": producer}))
        draw = Draw(zlib.crc32(name.encode()), number)
        results = tf.nest.flatten(function(draw, op))
        outputs = [tf.identity(value, f"out{i}") for i, value in enumerate(results)]
        graph_def = session.graph.as_graph_def()
        oracle = results if draw.oracle is None else tf.nest.flatten(draw.oracle())
        run = session.run if draw.oracle is None else _run_pruned
        sides = [0, 1] if any(small.shape != large.shape for small, large in draw.feeds.values()) else [0]
        feeds = [[arrays[side] for arrays in draw.feeds.values()] for side in sides]
        expected = [run(oracle, dict(zip(draw.feeds, arrays))) for arrays in feeds]
    nodes = [*graph_def.node, *(node for each in graph_def.library.function for node in each.node_def)]
    assert is_fused(op) or op in {node.op for node in nodes}, f"{name} does not hold its op"
    graph_def.ClearField("debug_info")
    precisions = ["fp32", *["fp16"] * draw.narrows, *["bf16"] * (draw.narrows and number == 0)]
    tolerances = {precision: _TOLERANCES[precision] for precision in precisions}
    return Case(
        name,
        op,
        graph_def.SerializeToString(deterministic=True),
        list(draw.feeds),
        [value.name for value in outputs],
        feeds,
        [list(map(np.asarray, arrays)) for arrays in expected],
        tolerances,
        draw.pipeline,
    )


def _run_pruned(outputs, feeds):
    """A session refuses a whole graph for one node that has no kernel."""
    names = [value.name for value in outputs]
    model = passes.load(outputs[0].graph.as_graph_def(), inputs=list(feeds), outputs=names)
    passes.Pipeline.parse("prune").run(model)
    return graphs.run(graph_def_bytes(model), names, feeds)


@dataclass(frozen=True)
class Dynamic:
    """A size that the graph does not declare, with its values in two runs."""

    small: int
    large: int

    def __add__(self, other):
        return Dynamic(self.small + other, self.large + other)

    def __mul__(self, other):
        return Dynamic(self.small * other, self.large * other)


def least(size):
    return size.small if isinstance(size, Dynamic) else size


def _in_run(shape, run):
    return tuple((size.small, size.large)[run] if isinstance(size, Dynamic) else size for size in shape)


class Draw(random.Random):
    """Random choices, and the tensors of one graph.

    A case's number decides what must not be left to chance: every second one has dynamic sizes, the first
    two are in float32, and every third narrows its float32 inputs as a product in an FP16 engine would.
    """

    def __init__(self, seed, number):
        super().__init__(seed)
        self.number = number
        self.is_dynamic = number % 2 == 1
        self.narrows = False
        self.feeds = {}
        # Builds the expected outputs, where the op as written has no CPU kernel.
        self.oracle = None
        # More than this might rewrite the op that is to be tested.
        self.pipeline = "prune"
        self._values = np.random.default_rng(seed)

    def flip(self):
        return self.random() < 0.5

    def cycle(self, *options):
        """Each in turn, as the cases go by."""
        return options[self.number % len(options)]

    def dtype(self, options):
        return options[0] if self.number < 2 or self.number % 3 == 0 else self.choice(options)

    def size(self, low=1, high=4):
        size = self.randint(low, high)
        return Dynamic(size, size + self.randint(1, 2)) if self.is_dynamic and self.random() < 0.7 else size

    def shape(self, low=0, high=4):
        rank = self.randint(max(low, min(self.is_dynamic, high)), high)
        return [self.size(1, 5 if rank < 3 else 3) for _ in range(rank)]

    def broadcastable(self, shape):
        return [1 if self.random() < 0.3 else size for size in shape[self.randint(0, len(shape)) // 2 :]]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, low=0):
        chosen = self.sample(range(rank), self.randint(min(low, rank), rank))
        return [axis - rank * self.flip() for axis in chosen]

    def index_type(self):
        return self.choice(INTEGERS)

    def integers(self, values, dtype=None):
        return tf.constant(values, dtype or self.index_type(), np.shape(values))

    def sizes(self, sizes, dtype="int32"):
        """A vector that is constant, or else read from the shapes of other inputs."""
        if not any(isinstance(size, Dynamic) for size in sizes):
            return self.integers(sizes, dtype)
        return tf.stack([self.scalar_size(size, dtype) for size in sizes])

    def scalar_size(self, size, dtype="int32"):
        if not isinstance(size, Dynamic):
            return self.integers(size, dtype)
        return (
            tf.shape(self.fed([np.zeros(n + 1, np.float32) for n in (size.small, size.large)]), dtype)[0] - 1
        )

    def array(self, shape, dtype="float32", low=-4, high=4, among=None):
        """Multiples of 1/8 are exact in every float type, and often tie."""
        dtype = np.dtype(dtype)
        if among is not None:
            return np.asarray(self._values.choice(np.array(among, dtype), shape), dtype)
        if dtype.kind in "bu":
            low, high = 0, 1 if dtype.kind == "b" else 255
        steps = 1 if dtype.kind in "iub" else 8
        drawn = self._values.integers(np.ceil(low * steps), np.floor(high * steps), shape, endpoint=True)
        return np.asarray(drawn if steps == 1 else drawn / steps).astype(dtype)

    def tensor(self, shape, dtype="float32", constant=None, exact=False, **values):
        """An input, or sometimes a constant. `exact` keeps it in its own type whatever the precision."""
        arrays = [self.array(_in_run(shape, run), dtype, **values) for run in (0, 1)]
        is_static = arrays[0].shape == arrays[1].shape
        if is_static and (constant or (constant is None and self.feeds and self.random() < 0.35)):
            return tf.constant(arrays[0])
        order = self.sample(range(len(shape)), len(shape)) if self.flip() else list(range(len(shape)))
        x = self.fed([array.transpose(np.argsort(order)) for array in arrays])
        if dtype == "float32" and self.number % 3 == 0 and not exact:
            x, self.narrows = tf.raw_ops.Einsum(inputs=[x], equation="...->..."), True
        return x if order == sorted(order) else tf.raw_ops.Transpose(x=x, perm=order)

    def fed(self, arrays):
        """A placeholder, given its arrays for the two runs, or one for both."""
        small, large = (np.array(array, order="C") for array in (arrays[0], arrays[-1]))
        shape = [a if a == b else None for a, b in zip(small.shape, large.shape, strict=True)]
        x = tf.compat.v1.placeholder(tf.as_dtype(small.dtype), shape, f"in{len(self.feeds)}")
        self.feeds[x.name] = small, large
        return x
