"""Imports point down the table in docs/architecture.md, and only bindings/ touches the big libraries."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TRT = """
    tftrt tuning conversion serving plugins runtime engines precision segmentation fusions converters network
"""
FORMATS = "model saved_model meta_graph variables graphdef checkpoint files"
LAYERS = [
    "benchmarks",
    "passes.cli",
    "passes.server",
    "passes.grappler",
    "passes.testing",
    "passes.bench",
    *(f"passes.trt.{name}" for name in TRT.split()),
    "passes.stablehlo",
    "passes.tpu_partition",
    "passes.core",
    "passes.verify",
    "passes.execute",
    "passes.manager",
    *(f"passes.formats.{name}" for name in FORMATS.split()),
    "passes.ops",
    "passes.ir",
    "bindings",
]
BOUND = {"tensorflow", "keras", "tensorrt", "tensorrt_rtx", "cuda", "jax", "jaxlib"}
# These only hand out what the layers in their package have, so each counts as the top layer there.
FRONT_DOORS = ("passes.trt", "passes.formats", "passes")


def layer_of(module):
    """A module or a name in one. Anything else in a package that has a front door is above its folders."""
    for prefix in (*LAYERS, *FRONT_DOORS):
        if f"{module}.".startswith(f"{prefix}."):
            first = next(at for at, layer in enumerate(LAYERS) if f"{layer}.".startswith(f"{prefix}."))
            return first if prefix in LAYERS else first - 0.5


def imports_in(text):
    """Wherever they stand, and also by name through `import_module` or `require`."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif (
            isinstance(node, ast.Call)
            and ast.unparse(node.func).endswith(("import_module", "__import__", "require"))
            and node.args
            and isinstance(node.args[0], ast.Constant)
        ):
            yield str(node.args[0].value)


def is_allowed(module, imported):
    top = imported.partition(".")[0]
    if top in BOUND:
        return not module.startswith("passes.")
    if top not in ("benchmarks", "bindings", "passes", "tests"):
        return True
    return top != "tests" and layer_of(imported) >= layer_of(module)


def test_imports_point_down():
    paths = [path for top in ("benchmarks", "bindings", "passes") for path in ROOT.glob(f"{top}/**/*.py")]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    loose = {module for module in modules if layer_of(module) % 1}
    assert loose == {"passes.__main__", *(f"{door}.__init__" for door in FRONT_DOORS)}
    pairs = [(module, each) for module, path in modules.items() for each in imports_in(path.read_text())]
    assert [pair for pair in pairs if not is_allowed(*pair)] == []


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("passes.ir.node", "def f():\n    from passes import ops"),
        ("passes.core.cse", "from passes import load"),
        ("bindings.cuda", "import passes.ir"),
        ("passes.verify.native", "import tensorflow as tf"),
        ("passes.trt.engines.build", "importlib.import_module('tensorrt_rtx')"),
        ("passes.trt.network.net", "from passes.trt.engines import settings"),
        ("passes.trt.serving.cache", "from passes.trt import convert"),
        ("passes.formats.graphdef.reader", "from passes.formats import load"),
        ("passes.cli.run", "from cuda.bindings import driver"),
    ],
)
def test_a_wrong_import_is_seen(module, text):
    assert [is_allowed(module, each) for each in imports_in(text)] == [False]


def test_the_docs_list_the_same_layers():
    rows = re.findall(
        r"^\| `([\w/]+?)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    assert [row.replace("/", ".") for row in rows] == LAYERS
