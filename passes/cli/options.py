"""The groups of options that commands share."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[
    Path,
    Argument(metavar="MODEL", help="A SavedModel, or a GraphDef or MetaGraph file.", show_default=False),
]
Force = Annotated[bool, Option("--force", help="Replace outputs that exist.")]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", metavar="FILE_OR_MODULE", help="Python code that registers passes or converters."),
]
Feeds = Annotated[
    list[str] | None,
    Option("--feed", metavar="NAME=FILE.npy", help="The value of an input, or FILE.npz for several."),
]


class DumpFormat(Enum):
    PBTXT = "pbtxt"
    TEXT = "text"


@dataclass(frozen=True)
class Reading:
    """Which part of a file is the model."""

    inputs: Annotated[
        list[str] | None, Option(metavar="A,B", help="Nodes or tensors that are fed. Inferred if left out.")
    ] = None
    outputs: Annotated[
        list[str] | None, Option(metavar="C,D", help="Nodes or tensors to fetch. Inferred if left out.")
    ] = None
    tags: Annotated[list[str] | None, Option(metavar="A,B", help="The tags of a SavedModel's graph.")] = None
    signature: Annotated[str | None, Option(metavar="KEY", help="One signature instead of all.")] = None
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=SHAPE", help="An input's shape: 1x224x224x3, or MIN:OPT:MAX. Repeatable."),
    ] = None


@dataclass(frozen=True)
class Comparing:
    """How two models are compared."""

    feed: Feeds = None
    tolerance: Annotated[
        float | None,
        Option(min=0, metavar="X", help="The relative error allowed in floats. By default, by dtype."),
    ] = None
    seed: Annotated[int, Option(min=0, metavar="N", help="For the inputs that are made up.")] = 0


@dataclass(frozen=True)
class Rewriting:
    """How a pipeline runs, and what is written besides the model."""

    pipeline: Annotated[str, Option(metavar="TEXT", help="The passes to run; see `graphpass list`.")] = (
        "default"
    )
    plugin: Plugins = None
    force: Force = False
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write a report: FILE.html to read, or FILE.json.")
    ] = None
    verify: Annotated[
        bool, Option("--verify", help="Run both models first; on a mismatch name the pass and write nothing.")
    ] = False
    check: Annotated[
        bool, Option("--check", help="Check the graph's structure after each pass. Implied by --plugin.")
    ] = False
    dump: Annotated[Path | None, Option(metavar="DIR", help="Write the graph after each pass, as text.")] = (
        None
    )
    dump_format: Annotated[
        DumpFormat, Option(help="For --dump: a text GraphDef, or one line for each node.")
    ] = DumpFormat.PBTXT
    reproducer: Annotated[
        Path | None, Option(metavar="DIR", help="If a pass fails or is wrong, write a graph that shows it.")
    ] = None

    @property
    def plugin_flags(self) -> list[str]:
        """For a command that repeats this one."""
        return [f"--plugin={plugin}" for plugin in self.plugin or ()]
