"""A folder of plans and compiled kernels that processes share."""

import contextlib
import os
import re
import struct
import tempfile
import time
import warnings
import zlib
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1

_MAGIC = b"graphpass cache\0"
_HEADER = struct.Struct("<16sIIQ")  # Magic, format version, CRC-32, length.
_ENTRY = re.compile(r"[0-9a-f]{64}\.(plan|kernels|profiles)")
_UNFINISHED = re.compile(r"graphpass-\w+\.part")
_ABANDONED_AFTER_SECONDS = 3600


class DiskCache:
    """Entries appear whole, by renaming, and are checked when read, so no process waits for another.

    Past `max_bytes` the least recently used go. Other files in the folder are left alone.
    """

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self._max_bytes = max_bytes
        self._has_warned = False

    def get(self, name: str) -> bytes | None:
        """None if the entry is absent or damaged."""
        path = self._folder / name
        try:
            with path.open("rb") as file:
                header, content = file.read(_HEADER.size), file.read()
            magic, version, _, _ = _HEADER.unpack(header)
        except (OSError, struct.error):
            return None
        if magic == _MAGIC and version != FORMAT_VERSION:
            self._warn(f"{path} has format version {version}, not {FORMAT_VERSION}, and is ignored")
            return None
        if header != _header_of(content):
            return None
        with contextlib.suppress(OSError):  # The folder may be read-only.
            os.utime(path)
        return content

    def put(self, name: str, content: Any) -> None:
        """Best effort: a folder that cannot be written gets one warning."""
        view = memoryview(content)
        if _HEADER.size + view.nbytes > self._max_bytes:
            self._warn(f"an entry of {view.nbytes} bytes does not fit in max_cache_bytes={self._max_bytes}")
            return
        unfinished = None
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, unfinished = tempfile.mkstemp(".part", "graphpass-", self._folder)
            with os.fdopen(handle, "wb") as file:
                file.write(_header_of(view))
                file.write(view)
            os.chmod(unfinished, self._folder.stat().st_mode & 0o666)  # For whoever may use the folder.
            os.replace(unfinished, self._folder / name)
            self._trim(keep=name)
        except OSError as error:
            self._warn(f"cannot write to {self._folder}: {error.strerror}")
            if unfinished is not None:
                _remove(unfinished)

    def _trim(self, keep: str) -> None:
        entries = []
        with os.scandir(self._folder) as files:
            for file in files:
                with contextlib.suppress(OSError):  # Another process removed it meanwhile.
                    status = file.stat()
                    if _ENTRY.fullmatch(file.name):
                        entries.append((file.name == keep, status.st_mtime_ns, status.st_size, file.path))
                    elif (
                        _UNFINISHED.fullmatch(file.name)
                        and time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS
                    ):
                        _remove(file.path)
        total = 0
        for *_, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._max_bytes:
                _remove(path)

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"engine cache: {message}", RuntimeWarning, stacklevel=3)


def _header_of(content: bytes | memoryview) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(content), memoryview(content).nbytes)


def packed(content: bytes) -> bytes:
    """An entry as the folder would hold it, to keep elsewhere."""
    return _header_of(content) + content


def unpacked(entry: bytes | memoryview) -> bytes | None:
    """None if it is damaged, or of another format version."""
    content = bytes(entry[_HEADER.size :])
    return content if entry[: _HEADER.size] == _header_of(content) else None


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
