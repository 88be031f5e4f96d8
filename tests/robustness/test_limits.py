"""The sizes and depths that docs/formats.md promises, in a process with capped memory and CPU time."""

import subprocess
import sys
from pathlib import Path

import pytest

import passes
from passes.formats import graph_def_bytes
from passes.ir import DType, FunctionRef, Model, ShapeAttr
from tests.formats.texts import FLOAT, PLACEHOLDER, constant, unary

CAPPED = """
import resource, sys
from passes.cli import main
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
sys.exit(main())
"""


def capped(*arguments, code=0):
    environment = {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *arguments], capture_output=True, text=True, env=environment
    )
    assert done.returncode == code, done.stderr
    return done.stderr


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nested(depth, wrap):
    """Writes a graph of functions in which each is `wrap` of the one before."""
    model, inner = Model(), None
    for level in range(depth):
        function = model.add_function(f"f{level}")
        x = function.add_argument(DType.FLOAT32)
        function.add_result(
            wrap(function.add("Sin", [x]).output, inner) if inner else function.add("Cos", [x]).output
        )
        inner = FunctionRef(function.name)
    x = model.graph.add("Placeholder", attrs={"dtype": DType.FLOAT32, "shape": ShapeAttr((2,))}, name="x")
    model.graph.add("Identity", [call(x.output, inner)], name="y")
    Path("graph.pb").write_bytes(graph_def_bytes(model))


def call(x, inner):
    return x.node.graph.add("PartitionedCall", [x], {"f": inner, "Tout": [DType.FLOAT32]}).output


def branch(x, inner):
    attrs = {"then_branch": inner, "else_branch": FunctionRef("f0"), "Tout": [DType.FLOAT32]}
    return x.node.graph.add("If", [x, x], attrs).output


@pytest.mark.parametrize("wrap", [call, branch])
def test_functions_nested_a_thousand_deep(wrap):
    nested(1000, wrap)
    capped("optimize", "graph.pb", "-o", "out.pb")
    assert sum(len(graph.find("Sin")) for graph in passes.load("out.pb").graphs) == 999


def test_calls_that_double_at_each_level_are_not_all_inlined():
    nested(60, lambda x, inner: call(call(x, inner), inner))
    capped("optimize", "graph.pb", "-o", "out.pb", "--pipeline", "repeat(inline{max-nodes=500},prune)")
    assert passes.load("out.pb").node_count < 10_000


def test_a_long_chain_and_a_wide_node():
    count = 10_000
    chain = "".join(unary(f"n{at}", f"n{at - 1}" if at else "x", "Sin") for at in range(count))
    inputs = " ".join(f'input: "n{at}"' for at in range(count))
    total = f'node {{ name: "y" op: "AddN" {inputs} {FLOAT} attr {{ key: "N" value {{ i: {count} }} }} }}'
    Path("graph.pb").write_text(total + chain + PLACEHOLDER)
    capped("optimize", "graph.pb", "-o", "out.pb")
    assert len(passes.load("out.pb").graph.node("y").inputs) == count


@pytest.mark.parametrize("command", ["optimize", "trt"])
def test_constants_that_claim_gigabytes_are_never_spelled_out(command):
    sizes = {
        "zeros": (16 * 10**9, ""),
        "ones": (16 * 10**9, "float_val: 1"),
        "some": (10**9, "float_val: [1, 2]"),
    }
    text = PLACEHOLDER
    for name, (size, values) in sizes.items():
        text += (
            constant(size, values, name) + constant(size, values, f"{name}2") + unary(f"-{name}", name, "Neg")
        )
        text += f'node {{ name: "{name}3" op: "Mul" input: ["x", "{name}2"] {FLOAT} }}'
    Path("graph.pb").write_text(text)
    capped(command, "graph.pb", "-o", "out.pb", "--shape", "x=1")
    assert Path("out.pb").stat().st_size < 2000


def test_a_file_past_the_limit_of_protobuf_is_refused_unread():
    with Path("graph.pb").open("wb") as file:
        file.truncate(2**31)
    assert "no TensorFlow graph is larger than 2 GiB" in capped("inspect", "graph.pb", code=2)
