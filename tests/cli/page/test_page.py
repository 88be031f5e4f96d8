import re
from pathlib import Path

import pytest
import tensorflow as tf

import passes
from bindings import tensorrt
from passes.cli.page import render_page
from passes.ir.schema import GraphDef
from passes.trt.conversion.report import Kept
from tests.cli.page.browser import CHROMIUM, Browser
from tests.graphs import v1_control_flow

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")
needs_tensorrt = pytest.mark.skipif(not tensorrt.is_installed(), reason="needs TensorRT")

# The pairs of boxes that overlap, the lines that stick out of their box, and the smallest text in pixels.
LEGIBILITY = """{
    const bounds = (each) => each.getBoundingClientRect();
    const boxes = [...document.querySelectorAll(".box")].map(bounds);
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const lines = [...document.querySelectorAll(".box text")];
    [
        boxes.filter((a, index) => boxes.slice(0, index).some((b) => meet(a, b))).length,
        lines.filter((line) => bounds(line).right > bounds(line.parentNode.children[1]).right).length,
        Math.min(...lines.map((line) => bounds(line).height)),
    ];
}"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def assert_legible(browser):
    overlaps, overflows, smallest = browser.evaluate(LEGIBILITY)
    assert (overlaps, overflows) == (0, 0) and smallest >= 8
    assert len(browser.texts(".box")) <= 80


def mixed(x):
    return tf.sin(tf.exp(tf.math.lgamma(tf.tanh(tf.identity(x) * 2) + 1, name="gamma")) * 3)


def test_the_page_asks_for_nothing_and_tells_the_passes_and_ops(graphpass, graph_file, browser):
    graphpass("optimize", graph_file(), "-o", "out.pb", "--report", "r.html")
    browser.open("r.html")
    assert [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")] == [
        Path("r.html").absolute().as_uri()
    ]
    name, runs, time, nodes, rules = browser.texts("#passes > .table td")
    assert (name, runs, nodes, rules) == ("remove-identities", "2", "\N{MINUS SIGN}2", "identity2")
    assert time.endswith(" ms")
    assert browser.texts("#ops tr:first-child td")[:3] == ["Identity", "2", "0"]
    assert browser.texts(".box .name") == ["x", "mul", "out0"]
    assert len(browser.texts(".edge")) == 2


@needs_tensorrt
@pytest.mark.parametrize("options", [["--dry-run"], ["-o", "out.pb"]])
def test_the_graph_is_grouped_by_engine_with_a_reason_on_each_node_left(
    graphpass, graph_file, browser, options
):
    graphpass("trt", graph_file(mixed), *options, "--report", "r.html")
    browser.open("r.html")
    assert [title[:18] for title in browser.texts(".box.engine .title")] == [
        "graphpass_engine_0",
        "graphpass_engine_1",
    ]
    assert browser.texts(".box.left .name") == ["gamma"]
    assert " ".join(browser.texts(".box.left .reason")) == browser.texts("#left td")[3]
    assert_legible(browser)

    browser.click(".box.engine")
    assert browser.texts(".box.converted .name") == ["mul", "Tanh", "add"]
    assert browser.texts(".box.outside .name") == ["x", "gamma"]
    browser.click("#left .link")
    assert browser.texts(".box.selected .name") == ["gamma"]
    assert browser.texts("#details .note")[0].startswith("Left to TensorFlow: ")


@needs_tensorrt
@pytest.mark.parametrize("name", ["<script>alert(1)</script>", "[red]x", '"><img src=x>&amp;<!--'])
def test_names_show_as_text(graphpass, graph_file, browser, name):
    def rename(graph_def):
        for node in graph_def.node:
            node.name = name if node.name == "gamma" else node.name
            node.input[:] = [name if each == "gamma" else each for each in node.input]

    model = Path(name.replace("/", "") + ".pb")
    model.write_bytes(graph_file(mixed, rename).read_bytes())
    assert name in graphpass("trt", model, "--dry-run", "--report", "r.html").out
    browser.open("r.html")
    browser.click("#left .link")
    for place in (".box.selected .name", "#left .link", "#details code"):
        assert browser.texts(place) == [name]
    assert f"{name}:0" in browser.texts("#engines code") and browser.texts("h1") == [model.name]
    assert len(browser.texts("script, img")) == 2


@needs_tensorrt
def test_a_node_kept_in_a_wider_precision_says_why(graph_file, browser, tmp_path):
    model = passes.load(graph_file(mixed))
    report = passes.trt.convert(model, precision="fp16", dry_run=True)
    report.engines[0].kept = [Kept("fp32", "it overflows", ["Tanh"])]
    (tmp_path / "r.html").write_text(render_page(report.to_json(), model, "mixed"), encoding="utf-8")
    browser.open(tmp_path / "r.html")
    browser.click("#kept .link")
    assert browser.texts(".box.selected text")[1:] == ["Tanh", "fp32: it overflows"]


def test_5000_nodes_stay_readable_at_every_level(graphpass, browser):
    graph = GraphDef()

    def add(name, op, *inputs):
        graph.node.add(name=name, op=op, input=inputs).attr["T" if inputs else "dtype"].type = 1
        return name

    x, mask = add("x", "Placeholder"), add("mask", "Placeholder")
    for layer in range(500):
        heads = [add(f"layer_{layer}/{op}", op, x) for op in ("Sin", "Cos", "Tanh")]
        for head in [add(f"{head}/masked", "Mul", head, mask) for head in heads]:
            x = add(f"{head}/sum", "AddV2", x, head)
        x = add(f"layer_{layer}/out", "Relu", x)
    Path("large.pb").write_bytes(graph.SerializeToString())
    graphpass("optimize", "large.pb", "-o", "out.pb", "--pipeline", "prune", "--report", "r.html")
    browser.open("r.html")
    assert browser.texts("#details p")[0].startswith("5,002 nodes")
    assert re.fullmatch(r"layer_0 \N{HORIZONTAL ELLIPSIS} layer_\d+", browser.texts(".box.group .title")[0])
    for _ in range(2):
        assert_legible(browser)
        browser.click(".box.group")
    assert_legible(browser)
    assert "layer_0/Sin" in browser.texts(".box .name")

    browser.type("#search", "layer_377/out")
    browser.click("#details .link")
    assert browser.texts(".box.selected .name") == ["layer_377/out"]
    assert_legible(browser)


def test_loops_and_functions_can_be_followed(graphpass, graph_file, browser):
    def looping(x):
        with v1_control_flow():
            y = tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: (y * 2,), (x,))[0]
        return tf.function(lambda y: tf.sin(y, name="inside"))(y)

    graphpass("optimize", graph_file(looping), "-o", "out.pb", "--pipeline", "prune", "--report", "r.html")
    browser.open("r.html")
    assert_legible(browser)
    browser.type("#search", "PartitionedCall")
    for _ in range(2):
        browser.click("#details .link")
    assert "inside" in browser.texts(".box .name")
