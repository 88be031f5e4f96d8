"""`graphpass export`."""

import enum
from pathlib import Path
from typing import Annotated

from typer import Option

from passes.cli import terminal
from passes.cli.options import Force, ModelPath, Reading


class Backend(enum.StrEnum):
    PYTHON = "python"
    PLAN = "tensorrt_plan"


def export(
    model: ModelPath,
    reading: Reading,
    triton: Annotated[Path, Option(metavar="DIR", help="The model repository to write into.")],
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="The model's name there.", show_default="its file's"),
    ] = None,
    max_batch_size: Annotated[
        int, Option(min=0, metavar="N", help="Let Triton batch requests, up to this many rows.")
    ] = 0,
    backend: Annotated[
        Backend, Option(help="tensorrt_plan takes only a single engine of the full TensorRT.")
    ] = Backend.PYTHON,
    force: Force = False,
) -> None:
    """Write a model into a repository of the Triton Inference Server."""
    from passes.cli.run import signature_key
    from passes.cli.source import read_source
    from passes.server import triton as repository

    source = read_source(model, reading)
    source.announce_interface()
    source.fix_shapes()
    path = model.resolve()
    # TF Serving keeps a model in NAME/VERSION.
    own_name = path.parent.name if path.name.isdigit() else path.stem
    for folder in repository.export(
        source.model,
        signature_key(source),
        triton,
        name or own_name,
        max_batch_size=max_batch_size,
        as_plan=backend is Backend.PLAN,
        force=force,
    ):
        terminal.say(f"wrote {folder}")
