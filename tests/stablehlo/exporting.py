"""From a JAX function to a model with one XlaCallModule, and running it once it is lowered."""

import os
from collections import Counter
from unittest import mock

os.environ.setdefault("JAX_PLATFORMS", "cpu")

import jax
import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

import passes
from bindings import stablehlo
from passes.formats.graphdef.writer import to_graph_def
from passes.ir.check import find_faults

# Compiling the expected values takes most of the time.
jax.config.update("jax_disable_most_optimizations", True)

SIZES = {"b": 3, "t": 4, "h": 7}


def spec(text, scope):
    """Such as `b,5` for float32, or `int32:b,2*t`."""
    dtype, _, shape = text.rpartition(":")
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), dtype or "float32")


def sample(text, rng, sizes=SIZES):
    """Integers lie a little beyond the usual sizes on both sides, so that some indices are out of range."""
    dtype, _, shape = text.rpartition(":")
    dims = [np.prod([int(sizes.get(x, x)) for x in dim.split("*")]) for dim in shape.split(",") if dim]
    if "float" in dtype or not dtype:
        return rng.normal(size=dims).astype(dtype or "float32")
    return (
        rng.integers(0, 2, dims).astype(bool) if dtype == "bool" else rng.integers(-7, 8, dims).astype(dtype)
    )


def model_of(artifact, inputs, outputs, platforms=("cpu",), **attrs):
    """Inputs are `x0`, `x1` and so on, and outputs `y0`, `y1`."""

    def sizes(aval):
        return [size if isinstance(size, int) else None for size in aval.shape]

    with tf.Graph().as_default() as graph:
        arguments = [tf.compat.v1.placeholder(x.dtype, sizes(x), f"x{i}") for i, x in enumerate(inputs)]
        results = gen_xla_ops.xla_call_module(
            args=arguments,
            version=9,
            module=artifact,
            Sout=[sizes(y) for y in outputs],
            Tout=[y.dtype for y in outputs],
            platforms=[each.upper() for each in platforms],
            name="call",
            **attrs,
        )
        names = [tf.identity(y, f"y{i}").name for i, y in enumerate(results)]
    return passes.load(graph.as_graph_def(), inputs=[x.name for x in arguments], outputs=names)


def exported(function, *inputs, platforms=("cpu",), **attrs):
    scope = jax.export.SymbolicScope()
    jitted = jax.jit(function, keep_unused=True)
    export = jax.export.export(jitted, platforms=platforms)(*(spec(text, scope) for text in inputs))
    return model_of(export.mlir_module_serialized, export.in_avals, export.out_avals, platforms, **attrs)


def lower(model, pipeline="lower-stablehlo"):
    """Returns the pass's record. Reading in this process saves starting another."""
    with mock.patch.object(stablehlo, "read", stablehlo.read_in_process):
        report = passes.Pipeline.parse(pipeline).run(model)
    assert list(find_faults(model)) == []
    return report.passes[0]


def op_counts(model):
    return Counter(node.op for graph in model.graphs for node in graph)


def run(model, *arrays):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(
            tf.compat.v1.GraphDef.FromString(to_graph_def(model).SerializeToString()), name=""
        )
        return session.run(list(model.graph.outputs), {f"x{i}:0": x for i, x in enumerate(arrays)})


def assert_same(actual, expected):
    for got, want in zip(actual, map(np.asarray, jax.tree.leaves(expected)), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if jax.numpy.issubdtype(want.dtype, np.inexact):
            tolerance = {"float16": 4e-3, "bfloat16": 3e-2}.get(want.dtype.name, 2e-5)
            got, want = (x.astype(np.complex128) for x in (got, want))
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(got, want)


def check(function, *inputs, pipeline="lower-stablehlo", seed=0, sizes=SIZES, **options):
    """Assert that the lowered graph gives JAX's results. Returns it."""
    model = exported(function, *inputs, **options)
    notes = lower(model, pipeline).notes
    assert not notes, notes
    assert "XlaCallModule" not in op_counts(model)
    rng = np.random.default_rng(seed)
    arrays = [sample(text, rng, sizes) for text in inputs]
    assert_same(run(model, *arrays), jax.jit(function)(*arrays))
    return model
