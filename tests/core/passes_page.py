"""The reference part of docs/passes.md, from the passes' docstrings.

python -m tests.core.passes_page
"""

from pathlib import Path

from passes import Pipeline
from passes.manager import registry
from passes.manager.items import steps_of

PAGE = Path(__file__).parents[2] / "docs/passes.md"
MARKER = (
    "<!-- From here on, `python -m tests.core.passes_page` writes the page from the passes' docstrings. -->\n"
)
GUIDES = {
    "passes.tpu_partition": "tpu.md",
    "passes.stablehlo": "jax.md",
    "passes.trt.tftrt": "migrating-from-tftrt.md",
}


def section(definition, guide=None):
    paragraphs = definition.doc.split("\n\n")
    if guide:
        paragraphs = [paragraphs[0], paragraphs[-1], f"[{guide}]({guide}) says what it keeps and refuses."]
    if isinstance(definition, registry.PipelineDefinition):
        paragraphs.append(f"```\n{definition.text}\n```")
    elif definition.options:
        rows = [f"| `{name}` | {option} |" for name, option in definition.options.items()]
        paragraphs.append("\n".join(["| Option | Value |", "|---|---|", *rows]))
    return "\n\n".join([f"### {definition.name}", *paragraphs])


def reference():
    left = registry.built_in_definitions()
    pipelines = [name for name, each in left.items() if isinstance(each, registry.PipelineDefinition)]
    default = dict.fromkeys(map(str, steps_of(Pipeline("default")._items)))
    parts = ["## Pipelines", *(section(left.pop(name)) for name in pipelines)]
    parts += ["## The default passes", *(section(left.pop(name)) for name in default)]
    guides = {
        name: guide for name in left for home, guide in GUIDES.items() if left[name].module.startswith(home)
    }
    for title, home in (
        ("Conversion to TensorRT", "passes.trt.conversion"),
        ("Fusions", "passes.trt.fusions"),
    ):
        names = [name for name, each in left.items() if each.module.startswith(home)]
        parts += [f"## {title}", *(section(left.pop(name)) for name in names)]
    parts += ["## Opt-in passes", *(section(each) for name, each in left.items() if name not in guides)]
    parts += [
        "## TPU, JAX and TF-TRT passes",
        *(section(left[name], guide) for name, guide in guides.items()),
    ]
    return "\n" + "\n\n".join(parts) + "\n"


def page():
    return PAGE.read_text().partition(MARKER)[0] + MARKER + reference()


if __name__ == "__main__":
    PAGE.write_text(page())
