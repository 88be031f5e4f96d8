"""Files that nodes name, such as engine plans: beside a SavedModel, inside a GraphDef."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

from passes.formats.files.output import write_pieces
from passes.ir import GraphpassError, Model, Node

FOLDER = Path("assets.extra/graphpass")
NAMES_ATTR, DATA_ATTR = "_graphpass_attachments", "_graphpass_attachment_data"


def is_confined(name: str) -> bool:
    """Whether a relative path stays inside its folder on every system."""
    path = PureWindowsPath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


def named_attachments(model: Model) -> list[str]:
    return sorted({name for _, names in _naming_nodes(model) for name in names})


def find_beside(model: Model, folder: Path) -> None:
    """Offer the files of a SavedModel as attachments; none is read yet."""
    if os.path.isdir(folder / FOLDER):
        for path in sorted((folder / FOLDER).iterdir()):
            model.attachments[path.name] = functools.partial(_read, folder, path)


def write_beside(model: Model, names: Iterable[str], folder: Path) -> None:
    for name in names:
        (folder / FOLDER).mkdir(parents=True, exist_ok=True)
        write_pieces(folder / FOLDER / _checked(name), [_content(model, name)])


def take_out(model: Model) -> None:
    """Move the files that nodes embed into `model.attachments`."""
    for node, names in _naming_nodes(model):
        if (contents := node.attrs.get(DATA_ATTR)) is not None:
            if not _is_bytes_list(contents) or len(contents) != len(names):
                raise GraphpassError(f"node {node.name!r}: {DATA_ATTR} does not match {NAMES_ATTR}")
            for name, content in zip(names, contents):
                model.attachments[name] = functools.partial(bytes, content)
            node.remove_attr(DATA_ATTR)


def embedded(node: Node) -> tuple[bytes | memoryview, ...]:
    """The contents of the files that a node names."""
    return tuple(_content(node.graph.model, name) for name in _names(node))


def _naming_nodes(model: Model) -> Iterator[tuple[Node, list[str]]]:
    return ((node, _names(node)) for graph in model.graphs for node in graph if NAMES_ATTR in node.attrs)


def _names(node: Node) -> list[str]:
    if not _is_bytes_list(names := node.attrs[NAMES_ATTR]):
        raise GraphpassError(f"node {node.name!r}: {NAMES_ATTR} is not a list of names")
    return [_checked(os.fsdecode(name)) for name in names]


def _is_bytes_list(value: object) -> bool:
    return type(value) is tuple and all(type(item) is bytes for item in value)


def _checked(name: str) -> str:
    if not is_confined(name) or PureWindowsPath(name).name != name:
        raise GraphpassError(f"the attachment {name!r} must be a plain file name, within the model's folder")
    return name


def _content(model: Model, name: str) -> bytes | memoryview:
    if name not in model.attachments:
        raise GraphpassError(f"the attachment {name!r} is missing from {FOLDER}")
    return model.attachments[name]()


def _read(folder: Path, path: Path) -> bytes:
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise GraphpassError(f"{path}: is a link to outside the model's folder")
    with contextlib.suppress(OSError):
        if path.is_file():
            return path.read_bytes()
    raise GraphpassError(f"{path}: cannot be read")
