"""A model on disk: the SavedModel in DIR/NAME, and its samples in DIR/NAME.data.

There lie info.json, and for each sample N, inputN.npy and TensorFlow's expectedN.npy.
"""

import functools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.zoo.catalog import ALL_SPECS, Spec

TOLERANCES = {"fp32": 5e-3, "fp16": 2e-2}
"""The relative L2 error that a right conversion stays under on a GPU."""


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """Relative L2 distance; infinite for another shape, or for values that are not finite."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return math.inf
    return float(np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected))


@dataclass
class Exported:
    root: Path
    name: str

    @property
    def spec(self) -> Spec:
        return ALL_SPECS[self.name]

    @property
    def saved_model(self) -> Path:
        return self.root / self.name

    @property
    def checkpoint(self) -> Path:
        return self.saved_model / "variables/variables"

    @property
    def data(self) -> Path:
        return self.root / f"{self.name}.data"

    @functools.cached_property
    def info(self) -> dict[str, Any]:
        """`input` and `output` (the signature's keys), `output_shapes`, and measurements."""
        return dict(json.loads((self.data / "info.json").read_text()))

    def input_file(self, sample: int) -> Path:
        return self.data / f"input{sample}.npy"

    def expected_file(self, sample: int) -> Path:
        return self.data / f"expected{sample}.npy"

    def input(self, sample: int, batch: int | None = None) -> NDArray[Any]:
        """A sample's input; with `batch`, its rows repeated or cut to that many."""
        values: NDArray[Any] = np.load(self.input_file(sample))
        return np.resize(values, (batch or len(values), *values.shape[1:]))

    def error(self, sample: int, output: NDArray[Any], batch: int | None = None) -> float:
        """How far `output` is from TensorFlow's for `input(sample, batch)`."""
        rows, *row_shape = self.info["output_shapes"][sample]
        if output.shape != (batch or rows, *row_shape) or not np.isfinite(output).all():
            return math.inf
        return relative_error(output, np.resize(np.load(self.expected_file(sample)), output.shape))
