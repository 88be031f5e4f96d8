"""Taking a converted model's plans out as plain files, for any program that runs TensorRT."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from passes import formats
from passes.formats.files import output
from passes.formats.files.output import PathLike
from passes.ir import GraphpassError, Model, ShapeAttr, Value
from passes.ops import infer_shapes
from passes.trt.engines.build import build_plan
from passes.trt.engines.node import EngineNode, Plan, find_engines
from passes.trt.engines.ports import Keys, signature_ports

FORMAT_VERSION = 1
INDEX = "plans.json"


def save_plans(model: Model, folder: PathLike, *, force: bool = False) -> None:
    """Write each plan of a converted model to a new folder, with `plans.json` to describe them.

    With `force` it replaces an earlier folder of plans, and never another folder.
    """
    check_folder(model, folder, force)
    plans = require_plans(model)
    # A model's own names for its plans are not to be trusted as paths.
    files = [f"{position}.plan" for position in range(len(plans))]
    index = {"version": FORMAT_VERSION, "plans": [_describe(*pair, file) for pair, file in zip(plans, files)]}
    with output.staged(folder, force=force) as staged:
        staged.mkdir()
        for (engine, plan), file in zip(plans, files):
            # A program that reads these files expects one profile in each.
            content = (
                build_plan(engine.function, engine.settings, plan.profile) if plan.is_shared else plan.read()
            )
            (staged / file).write_bytes(content)
        (staged / INDEX).write_text(json.dumps(index, indent=2) + "\n")


def check_folder(model: Model, folder: PathLike, force: bool, beside: Iterable[Path | None] = ()) -> None:
    """Raise unless the folder may be written, and stays clear of the other outputs `beside` it."""
    inputs = formats.origin_of(model).files if model.origin else ()
    output.check_output(
        folder, inputs, force=force, kind=output.OutputKind("a folder of plans", _holds_only_plans)
    )
    here = Path(folder).resolve()
    for other in filter(None, beside):
        if here.is_relative_to(other.resolve()) or other.resolve().is_relative_to(here):
            raise GraphpassError(f"{folder}: the plans need a folder of their own, apart from {other}")


def _holds_only_plans(folder: Path) -> bool:
    return (folder / INDEX).is_file() and all(
        each.name == INDEX or (each.suffix == ".plan" and each.stem.isdigit()) for each in folder.iterdir()
    )


def require_plans(model: Model) -> list[tuple[EngineNode, Plan]]:
    plans = [(engine, plan) for engine in find_engines(model) for plan in engine.plans]
    if not plans:
        raise GraphpassError("the model has no plans: convert it, and name the shapes of its inputs")
    return plans


def _describe(engine: EngineNode, plan: Plan, file: str) -> dict[str, Any]:
    node = engine.node
    infer_shapes(node.graph)
    input_keys, output_keys = signature_ports(node)
    return {
        "file": file,
        "engine": node.name,
        "tensorrt": plan.tensorrt,
        "target": engine.settings.target,
        "precision": engine.settings.precision,
        "inputs": [
            _port(f"input_{position}", value, input_keys[position]) | dict(zip(("min", "opt", "max"), shapes))
            for position, (value, shapes) in enumerate(zip(node.inputs, plan.profile))
        ],
        "outputs": [
            _port(f"output_{value.index}", value, output_keys[value.index])
            | {"shape": ShapeAttr.of(value.shape).dims, "read_by": [user.name for user in value.users]}
            for value in node.outputs
        ],
    }


def _port(name: str, value: Value, keys: Keys) -> dict[str, Any]:
    return {"name": name, "tensor": value.name, "dtype": str(value.dtype), "signatures": keys}
