"""What samples showed of a model, and the file that keeps it."""

from __future__ import annotations

import json
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from passes.formats.files.output import write_file
from passes.ir import GraphpassError, Model
from passes.ir.errors import check_version
from passes.ops import infer_shapes
from passes.trt.precision.products import Product, as_product

FORMAT_VERSION = 1
_FORMAT = "graphpass calibration table"
# Folding may round a weight otherwise on another machine; training moves weights far more.
_WEIGHT_TOLERANCE = 1e-6

# By the name of a function, which is empty for the main graph, then by the name of a tensor or node in it.
Figures: TypeAlias = dict[str, dict[str, float]]


@dataclass(frozen=True)
class CalibrationTable:
    """The ranges of a model's tensors. Pass it, or the file that `save` writes, as `table` to `convert`."""

    method: str
    samples: int
    # The mean magnitude of each product's weights, by which the table knows its model.
    weights: Figures
    # For each input of a product, the magnitude that maps to 127.
    limits: Figures
    # The largest finite magnitude of each float32 tensor that the samples reached.
    largest: Figures

    def save(self, path: str | os.PathLike[str], *, force: bool = True) -> None:
        """Write a JSON file, atomically. Without `force`, only a new one."""
        document = {"format": _FORMAT, "version": FORMAT_VERSION, **asdict(self)}
        write_file(path, json.dumps(document, indent=1) + "\n", force=force)


def read_table(path: str | os.PathLike[str]) -> CalibrationTable:
    try:
        stored = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise GraphpassError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise GraphpassError(f"{path}: is not a calibration table: its JSON is malformed: {error}") from None
    except (RecursionError, ValueError):
        stored = None
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
        raise GraphpassError(f"{path}: is not a calibration table that graphpass wrote")
    check_version(f"{path}: the calibration table", stored.get("version"), FORMAT_VERSION)
    try:
        figures = [_figures(stored[key]) for key in ("weights", "limits", "largest")]
        return CalibrationTable(str(stored["method"]), int(stored["samples"]), *figures)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise GraphpassError(f"{path}: the calibration table is damaged ({error!r})") from None


def _figures(stored: Any) -> Figures:
    figures = {graph: {name: float(n) for name, n in each.items()} for graph, each in stored.items()}
    if not all(0 <= number < math.inf for each in figures.values() for number in each.values()):
        raise ValueError("a magnitude is negative or not finite")
    return figures


def products_of(model: Model) -> list[Product]:
    for graph in model.graphs:
        infer_shapes(graph)
    return [product for graph in model.graphs for node in graph if (product := as_product(node))]


def weight_figures(products: list[Product]) -> Figures:
    figures: Figures = {}
    for product in products:
        mean = float(np.abs(product.weights).mean(dtype=np.float64))
        figures.setdefault(product.node.graph.name, {})[product.node.name] = mean if mean < math.inf else 0
    return figures


def check_table(table: CalibrationTable, model: Model) -> list[str]:
    """Raise unless the table was measured on this model. Returns the layers that it lacks.

    A later release may optimize the model further, so some names may be new and some gone.
    """
    layers, stored = _flat(weight_figures(products_of(model))), _flat(table.weights)
    for key in filter(stored.__contains__, layers):
        if not math.isclose(stored[key], layers[key], rel_tol=_WEIGHT_TOLERANCE):
            raise _refusal(f"the layer {key[1]!r} has other weights")
    lacking = [name for graph, name in layers if (graph, name) not in stored]
    if 2 * len(lacking) > len(layers):
        raise _refusal(f"it lacks the layer {lacking[0]!r}")
    tensors = {(graph.name, value.name) for graph in model.graphs for node in graph for value in node.outputs}
    gone = [name for graph, name in _flat(table.largest) if (graph, name) not in tensors]
    if 2 * len(gone) > len(_flat(table.largest)):
        raise _refusal(f"the model has no tensor {gone[0]!r}")
    return lacking


def _flat(figures: Figures) -> dict[tuple[str, str], float]:
    return {(graph, name): number for graph, each in figures.items() for name, number in each.items()}


def _refusal(difference: str) -> GraphpassError:
    return GraphpassError(
        f"the calibration table was made for another model, pipeline or kind of output (SavedModel or "
        f"frozen graph): {difference}. Calibrate again from samples"
    )
