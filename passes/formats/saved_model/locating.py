"""From the path that a user gives to the files of a model."""

import os
from pathlib import Path

from passes.formats.checkpoint import Checkpoint
from passes.formats.files.wire import MAX_MESSAGE_BYTES
from passes.ir import GraphpassError
from passes.ir.errors import suggestion

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
SAVED_MODEL_FOLDERS = ("variables", "assets", "assets.extra")


def model_file(path: Path) -> Path:
    """The file that holds the graph: `path`, or that of the SavedModel or checkpoint which it stands for."""
    if path.is_file():
        # A link named saved_model.pb is not followed: in a download cache, the other files lie beside it.
        if path.name not in SAVED_MODEL_FILES and (real := path.resolve()).name in SAVED_MODEL_FILES:
            return real
        meta = path.with_suffix(".meta")
        return meta if path.suffix == ".index" and meta.is_file() else path
    if not path.is_dir():
        if os.path.isfile(f"{path}.meta"):
            return Path(f"{path}.meta")
        if path.exists():
            raise GraphpassError("is neither a file nor a folder")
        if path.is_symlink():
            raise GraphpassError("is a link to nothing")
        siblings = os.listdir(path.parent) if path.parent.is_dir() else []
        raise GraphpassError(f"there is no such file or folder.{suggestion(path.name, siblings)}")
    if own := _saved_model_file(path):
        return own
    entries = sorted(path.iterdir())
    versions = [file for each in entries if each.name.isdigit() and (file := _saved_model_file(each))]
    found = versions or [each for each in entries if each.suffix == ".meta"]
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(file.relative_to(path).parts[0] for file in found)
        raise GraphpassError(f"holds several {'versions' if versions else 'checkpoints'} ({names}). Name one")
    if (path / "saved_model.cpb").exists():
        raise GraphpassError("is a chunked SavedModel. Save it without experimental_image_format")
    near = [each.name for each in entries if each.suffix in (".pb", ".pbtxt") or _saved_model_file(each)]
    hint = f" Did you mean {path / near[0]}?" if near else ""
    raise GraphpassError(f"is not a SavedModel: it has no saved_model.pb.{hint}")


def read_model_file(path: Path) -> bytes:
    if (size := path.stat().st_size) > MAX_MESSAGE_BYTES:
        raise GraphpassError(f"has {size:,} bytes, but no TensorFlow graph is larger than 2 GiB")
    return path.read_bytes()


def checkpoint_at(prefix: Path) -> Checkpoint | None:
    """None if it has no files at all; an incomplete checkpoint is an error."""
    return Checkpoint(prefix) if checkpoint_files(prefix) else None


def checkpoint_files(prefix: Path) -> list[Path]:
    starts = (f"{prefix.name}.index", f"{prefix.name}.data-", f"{prefix.name}-00000-of-")
    entries = sorted(prefix.parent.iterdir()) if prefix.parent.is_dir() else []
    return [each for each in entries if each.name.startswith(starts)]


def _saved_model_file(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_FILES if os.path.isfile(folder / name)), None)
