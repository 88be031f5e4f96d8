"""Following a model's folder, and serving its newest version that loads."""

import gc
import re
import threading
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

from passes.ir import GraphpassError
from passes.ir.schema import Proto
from passes.server.errors import Code, RequestError, describe
from passes.server.protos import GetModelStatusResponse
from passes.server.servable import Servable
from passes.server.settings import Settings

_NUMBER = re.compile(r"[0-9]{1,18}")


class _State(NamedTuple):
    name: str
    error: str = ""


def find_versions(path: Path) -> dict[int, Path]:
    """The numbered folders in `path`, or else the one model that it is."""
    if path.is_file() or any(path.glob("saved_model.pb*")):
        return {int(path.name) if _NUMBER.fullmatch(path.name) else 1: path}
    return {int(each.name): each for each in path.iterdir() if _NUMBER.fullmatch(each.name) and each.is_dir()}


class Versions:
    """One thread calls `refresh` or `follow`. Any may call the rest."""

    def __init__(self, settings: Settings, say: Callable[[str], None]) -> None:
        self._settings, self._say = settings, say
        self.current: Servable | None = None
        self._states: dict[int, _State] = {}
        # The files of each version when it failed. It is tried again once they change, as during a copy.
        self._failed: dict[int, Hashable] = {}
        self._has_retired = False
        self.failed_loads = 0

    def find(self, spec: Proto) -> Servable:
        """Names are only compared, so nothing in a request reaches the file system."""
        current, is_ours = self.current, self._is_ours(spec)
        if current is None and is_ours:
            raise RequestError(f"the model {spec.name!r} is still loading", Code.UNAVAILABLE)
        is_specific = spec.HasField("version")
        if current is None or not is_ours or (is_specific and spec.version.value != current.version):
            asked = f"Specific({spec.name}, {spec.version.value})" if is_specific else f"Latest({spec.name})"
            raise RequestError(f"Servable not found for request: {asked}", Code.NOT_FOUND)
        return current

    def status(self, spec: Proto) -> Proto:
        states = self._states.copy()
        if not self._is_ours(spec):
            raise RequestError(f"Could not find any versions of model {spec.name}", Code.NOT_FOUND)
        if spec.HasField("version"):
            if (version := spec.version.value) not in states:
                raise RequestError(f"Could not find version {version} of model {spec.name}", Code.NOT_FOUND)
            states = {version: states[version]}
        response = GetModelStatusResponse()
        for version, (state, error) in sorted(states.items(), reverse=True):
            status = {"error_code": "UNKNOWN" if error else "OK", "error_message": error}
            response.model_version_status.add(version=version, state=state, status=status)
        return response

    def _is_ours(self, spec: Proto) -> bool:
        if not spec.name:
            raise RequestError("Missing ModelSpec or its name")
        if spec.version_label:
            raise RequestError(f"Unrecognized servable version label: {spec.version_label}")
        return bool(spec.name == self._settings.name)

    def load_first(self) -> None:
        self.refresh()
        if self.current is None:
            errors = [state.error for state in self._states.values()]
            raise GraphpassError(
                errors[0] if errors else f"{self._settings.path}: holds no SavedModel and no numbered version"
            )

    def follow(self, stopping: threading.Event) -> None:
        while not stopping.wait(self._settings.poll_seconds):
            try:
                self.refresh()
            except OSError as error:
                warnings.warn(f"cannot look for new versions: {error}", RuntimeWarning, stacklevel=1)

    def refresh(self) -> None:
        if self._has_retired:
            # By now the old version's requests have ended, but its graph's cycles keep it on the GPU.
            gc.collect()
            self._has_retired = False
        for version, path in sorted(find_versions(self._settings.path).items(), reverse=True):
            if self.current is not None and version == self.current.version:
                return
            if self._failed.get(version) != (files := _listing(path)):
                if self._load(version, path):
                    return
                self._failed[version] = files

    def _load(self, version: int, path: Path) -> bool:
        self._states[version] = _State("LOADING")
        try:
            loaded = Servable(self._settings, version, path)
        except Exception as error:  # Whatever is wrong with it, the old version goes on serving.
            _, reason = describe(error)
            self._states[version] = _State("END", reason)
            self.failed_loads += 1
            self._say(f"version {version} did not load: {reason}")
            return False
        ended = {} if self.current is None else {self.current.version: _State("END")}
        self._has_retired, self.current = self.current is not None, loaded
        self._states |= ended | {version: _State("AVAILABLE")}
        self._say(f"serving version {version} of {self._settings.name}")
        return True


def _listing(path: Path) -> Hashable:
    stats = {file: file.lstat() for file in (path, *path.rglob("*"))}
    return frozenset((file, each.st_size, each.st_ctime_ns) for file, each in stats.items())
