"""Importing users' code, so that its decorators register passes and converters."""

import functools
import hashlib
import importlib
import importlib.util
import sys
import warnings
from pathlib import Path

from passes.ir import GraphpassError
from passes.manager.errors import describe

ENTRY_POINT_GROUP = "graphpass.passes"


def load_plugin(file_or_module: str) -> None:
    """Import a Python file, or a module by its dotted name. Loading one twice does nothing."""
    path = Path(file_or_module)
    is_file = path.suffix == ".py" or len(path.parts) != 1
    if is_file and not path.is_file():
        raise GraphpassError(f"plugin {file_or_module!r}: there is no such file")
    # As under `python FILE` or `python -m MODULE`, but last, so that nothing is shadowed.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        if is_file:
            _import_file(path.resolve())
        else:
            importlib.import_module(file_or_module)
    except Exception as error:
        raise GraphpassError(f"plugin {file_or_module!r} does not load: {describe(error)}") from error


@functools.cache
def load_installed_plugins() -> None:
    """Import what installed packages list in the entry point group. A broken one only warns."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:
            warnings.warn(
                f"the installed plugin {entry.name!r} does not load: {describe(error)}", stacklevel=1
            )


def _import_file(path: Path) -> None:
    imported = sys.modules.get(path.stem)
    if imported is not None and Path(getattr(imported, "__file__", None) or "").resolve() == path:
        return
    # Its own name could shadow another module.
    name = f"graphpass_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise GraphpassError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
