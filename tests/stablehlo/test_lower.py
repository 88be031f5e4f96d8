"""The pass as a whole: platforms, checks, what it leaves, and exports as users save them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax
from jax.experimental import jax2tf
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

import passes
from bindings import MissingExtraError
from passes.ir import GraphpassError
from passes.stablehlo import uses_stablehlo
from passes.stablehlo.translate import LOWERINGS
from passes.tpu_partition.markers import bytes_of
from passes.trt.engines.node import find_engines
from tests.stablehlo.exporting import assert_same, check, exported, lower, op_counts, run

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
W = np.linspace(-2, 1, 9, dtype=np.float32).reshape(3, 3)


def test_of_several_platforms_it_takes_the_cpu():
    def program(x):
        return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)

    counts = op_counts(check(program, "b,3", platforms=("tpu", "cpu", "cuda")))
    assert "Sin" in counts and not {"Cos", "StatelessIf"} & set(counts)


def test_it_takes_another_platform_if_the_cpu_calls_a_library():
    def program(x):
        return lax.platform_dependent(x, cpu=jnp.linalg.cholesky, default=jnp.cos)

    lower(model := exported(program, "3,3", platforms=("cpu", "tpu")))
    assert_same(run(model, W), np.cos(W))


@pytest.mark.parametrize("shardy", [True, False])
def test_a_sharded_export_for_a_tpu_runs_here(shardy):
    sharding = NamedSharding(AbstractMesh((2,), ("data",)), PartitionSpec("data"))
    before = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", shardy)
    try:
        model = exported(
            lambda x: lax.with_sharding_constraint(x @ W, sharding) * 2, "4,3", platforms=("tpu",)
        )
    finally:
        jax.config.update("jax_use_shardy_partitioner", before)
    assert b"harding" in bytes_of(model.graph.node("call").attr("module"))
    assert lower(model).notes == []
    assert_same(run(model, X), X @ W * 2)


@pytest.mark.parametrize("pipeline", ["lower-stablehlo", "lower-stablehlo,default"])
def test_shape_assertions_stay_checks(pipeline):
    model = check(lambda x, y: x + y, "b,3", "b,3", pipeline=pipeline)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"inconsistency between dimension size.*\[1\]"):
        run(model, X, X[:1])


def test_disabled_assertions_go():
    assert "Assert" not in op_counts(check(jnp.sin, "b,3", disabled_checks=["shape_assertions"]))


def test_a_size_that_the_module_fixes_is_checked():
    model = exported(lambda x, y: x + y, "4,3", "4,3")
    model.graph.node("x1").set_attr("shape", passes.ir.ShapeAttr(None))
    model.graph.node("x1").remove_attr("_output_shapes")
    lower(model)
    assert_same(run(model, X, X), 2 * X)
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(model, X, X[:1])


@pytest.mark.parametrize(
    ("program", "named"),
    [
        (jnp.linalg.cholesky, "custom_call @lapack_spotrf"),
        (lambda x: lax.fori_loop(0, 2, lambda _, v: lax.population_count(v), x.astype(int)), "popcnt"),
        (lambda x: lax.sort((x, -x), num_keys=2), "sort: it does not order by its first operand alone"),
        (lambda x: x.astype(jnp.float8_e4m3fn).astype(x.dtype), "convert: .* f8E4M3FN"),
        (lambda x: x.at[jnp.array([0, 0])].mul(2), "scatter"),
    ],
)
def test_what_cannot_be_lowered_stays_and_is_named(program, named):
    model = exported(program, "3,3")
    before = op_counts(model)
    record = lower(model)
    assert op_counts(model) == before and not model.functions
    assert re.search(f"'call'.* stays as it is, because of {named}", *record.notes)


@pytest.mark.parametrize("damage", [lambda module: module[: len(module) // 2], lambda module: ""])
def test_a_damaged_module_is_an_error(damage):
    model = exported(jnp.sin, "3")
    call = model.graph.node("call")
    call.set_attr("module", damage(call.attr("module")))
    with pytest.raises(GraphpassError, match=r"module of node 'call' .* is damaged"):
        passes.Pipeline.parse("lower-stablehlo").run(model)


@pytest.mark.parametrize("other", ["4", "int32:3"])
def test_a_module_that_does_not_fit_its_node_is_an_error(other):
    model = exported(jnp.abs, "3")
    model.graph.node("call").set_attr("module", exported(jnp.abs, other).graph.node("call").attr("module"))
    with pytest.raises(GraphpassError, match="is damaged"):
        lower(model)


def test_without_jaxlib_it_says_what_to_install(monkeypatch):
    model = exported(jnp.sin, "3")
    monkeypatch.setitem(sys.modules, "jaxlib", None)
    with pytest.raises(
        (MissingExtraError, GraphpassError), match=r"needs jaxlib: pip install 'graphpass\[jax\]'$"
    ):
        passes.Pipeline.parse("lower-stablehlo").run(model)


def test_importing_the_pass_loads_no_jaxlib():
    code = "import sys, passes.stablehlo; sys.exit('jaxlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def save(folder, function):
    """As Keras does, with a custom gradient, and with the state assigned what the function returns."""
    module = tf.Module()
    module.w, module.state = tf.Variable(W), tf.Variable(W[0])
    converted = jax2tf.convert(function, polymorphic_shapes=[None, None, "b,3"])

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")], autograph=False)
    def serve(x):
        y, state = converted(module.w, module.state, x)
        module.state.assign(state)
        return {"y": y}

    module.serve = serve
    tf.saved_model.save(module, folder, signatures=serve)
    return passes.load(folder)


def test_a_saved_model_becomes_one_engine(tmp_path):
    model = save(tmp_path / "in", lambda w, mean, x: (jax.nn.relu(x @ w - mean), mean))
    assert uses_stablehlo(model)
    passes.trt.convert(model, require_full=True)
    assert len(find_engines(model)) == 1 and not uses_stablehlo(model)
    assert not any(graph.find("Sub", "XlaCallModule") for graph in model.graphs), "the mean is folded"
    model.save(tmp_path / "out")
    y = tf.saved_model.load(tmp_path / "out").signatures["serving_default"](x=tf.constant(X))["y"]
    assert_same([y.numpy()], np.maximum(X @ W - W[0], 0))


def test_state_that_changes_is_still_written(tmp_path):
    model = save(tmp_path / "in", lambda w, total, x: (x @ w + total, total + 1))
    lower(model, "lower-stablehlo,default")
    model.save(tmp_path / "out")
    loaded = tf.saved_model.load(tmp_path / "out")
    assert_same([loaded.serve(X)["y"].numpy() for _ in range(2)], [X @ W + W[0], X @ W + W[0] + 1])


def test_a_call_back_into_tensorflow():
    def program(x):
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax2tf.call_tf(tf.nn.softsign, call_tf_graph=True, output_shape_dtype=shape)(x * 2)

    with tf.Graph().as_default() as graph:
        y = jax2tf.convert(program, with_gradient=False)(tf.compat.v1.placeholder(tf.float32, X.shape, "x0"))
    model = passes.load(graph.as_graph_def(), inputs=["x0"], outputs=[y.name])
    assert lower(model).notes == []
    assert_same(run(model, X), 2 * X / (1 + abs(2 * X)))


def test_the_docs_list_every_op():
    page = (Path(__file__).parents[2] / "docs/jax.md").read_text()
    table = page.partition("## Ops")[2].partition("\n## ")[0]
    families = {}
    for name, lowering in sorted(LOWERINGS.items()):
        families.setdefault(lowering.__module__.rpartition(".")[2], []).append(f"`{name}`")
    rows = [f"| {family} | {', '.join(names)} |" for family, names in sorted(families.items())]
    assert re.findall(r"^\| [a-z].*", table, re.MULTILINE) == rows, "\n".join(["The rows should be:", *rows])
