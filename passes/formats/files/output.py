"""Atomic output that never overwrites an input."""

import contextlib
import ctypes
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from passes.ir import GraphpassError

PathLike = str | os.PathLike[str]

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_STAGE_PREFIX = ".graphpass-stage-"


class OutputKind(NamedTuple):
    """What `force` may replace: its name in a message, and a test for an existing file or folder."""

    name: str
    recognizes: Callable[[Path], bool]


def check_output(
    path: PathLike, inputs: Iterable[PathLike] = (), *, force: bool = False, kind: OutputKind | None = None
) -> None:
    """Raise unless `path` stays clear of the inputs, and is new or, with `force`, of that `kind`."""
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise GraphpassError(f"{os.fspath(path)!r} is not a path")
    target = Path(os.path.realpath(path))
    for source in inputs:
        real = Path(os.path.realpath(source))
        # A link to the input is lost with the folder that holds it.
        link = Path(os.path.realpath(Path(source).absolute().parent))
        if _is_within(real, target) or _is_within(link, target):
            raise GraphpassError(f"{path}: is or holds the input {source}, which is never replaced")
        if _is_within(target, real):
            raise GraphpassError(f"{path}: lies inside the input {source}, which is never changed")
    try:
        if not (parent := next(each for each in target.parents if each.exists())).is_dir():
            raise GraphpassError(f"{path}: cannot be written: {parent} is not a folder")
        if not os.access(parent, os.W_OK | os.X_OK):
            raise GraphpassError(f"{path}: cannot be written: no permission to write in {parent}")
        if not target.exists():
            return
        if not (target.is_file() or target.is_dir()):
            raise GraphpassError(f"{path}: is neither a file nor a folder")
        if target.is_dir() and _is_within(Path.cwd(), target):
            raise GraphpassError(f"{path}: is or holds the working folder; name a new folder")
        is_empty = not (target.stat().st_size if target.is_file() else any(target.iterdir()))
        if kind is not None and not is_empty and not kind.recognizes(target):
            raise GraphpassError(
                f"{path}: already exists and does not look like {kind.name}, so even --force does not "
                "replace it. Remove it, or choose another name"
            )
        if not force and (target.is_file() or not is_empty):
            raise _already_exists(path)
    except (OSError, StopIteration) as error:
        raise GraphpassError(f"{path}: cannot be written: {_cause(error)}") from None


def write_file(
    path: PathLike, content: str | bytes | Iterable[bytes | memoryview], *, force: bool = True
) -> None:
    """Create a file atomically, or with `force` replace it. Text is written as UTF-8."""
    if os.path.isdir(path):
        raise GraphpassError(f"{path}: is a folder, not a file")
    with staged(path, force=force) as temporary:
        write_pieces(temporary, content.encode() if isinstance(content, str) else content)


def write_pieces(path: Path, content: bytes | Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)


@contextlib.contextmanager
def staged(path: PathLike, *, force: bool = True) -> Iterator[Path]:
    """A hidden path at which to make a file or a folder, which takes the place of `path` on a clean exit.

    Without `force` that fails if another writer has been faster.
    """
    target = Path(os.path.realpath(path))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_stages(target.parent)
        stage = Path(tempfile.mkdtemp(prefix=_STAGE_PREFIX, dir=target.parent))
        try:
            with _locked(stage, wait=True):
                yield stage / "new"
                for each in (stage / "new", *(stage / "new").rglob("*")):
                    _flush(each)
                if force:
                    _swap(stage / "new", target, stage / "old")
                elif not _create(stage / "new", target):
                    raise _already_exists(path)
                _flush(target.parent)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise GraphpassError(f"{path}: cannot be written: {_cause(error)}") from None


def _remove_abandoned_stages(folder: Path) -> None:
    """Clean up after killed writers. A stage that holds an old output may hold its only copy, and stays."""
    for stage in folder.glob(f"{_STAGE_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(stage, wait=False) as is_abandoned:
            if is_abandoned and os.listdir(stage) == ["new"]:
                shutil.rmtree(stage)


@contextlib.contextmanager
def _locked(stage: Path, wait: bool) -> Iterator[bool]:
    """Yields whether the lock was acquired. The system releases it when the process ends."""
    with contextlib.ExitStack() as stack:
        is_held = False
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, descriptor := os.open(stage, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
        yield is_held


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or "it is the root"


def _is_within(inner: Path, outer: Path) -> bool:
    """Compares inodes, to see through hard links, mounts and case-insensitive names."""
    with contextlib.suppress(OSError):
        identity = outer.stat()
        for each in (inner, *inner.parents):
            if os.path.exists(each) and os.path.samestat(each.stat(), identity):
                return True
    return False


def _flush(path: Path) -> None:
    if os.name == "posix" and not path.is_symlink():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            # Some file systems cannot flush a folder.
            if not path.is_dir():
                raise
        finally:
            os.close(descriptor)


def _already_exists(path: PathLike) -> GraphpassError:
    return GraphpassError(f"{path}: already exists. Use --force to replace it")


def _create(new: Path, target: Path) -> bool:
    """Put `new` in place in one step, unless anything but an empty folder is there."""
    try:
        if new.is_dir():
            # Windows renames onto no folder at all, and POSIX only onto an empty one.
            with contextlib.suppress(OSError):
                target.rmdir()
            new.rename(target)
        else:
            try:
                target.hardlink_to(new)
            except OSError:
                # Without hard links, reserve the name first.
                target.touch(exist_ok=False)
                new.replace(target)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            raise
        return False
    return True


def _swap(new: Path, target: Path, aside: Path) -> None:
    if not target.exists() or (new.is_file() and target.is_file()):
        new.replace(target)
    elif not _exchange(new, target):
        target.rename(aside)
        try:
            new.rename(target)
        except BaseException:
            aside.rename(target)
            raise


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return bool(rename(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE) == 0)
