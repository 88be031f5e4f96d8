"""What the latency suite asks of each contestant."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from benchmarks.zoo.exported import Exported

_SAMPLE = 1


@dataclass(frozen=True)
class Task:
    model: Exported
    batch: int
    onnx_folder: Path
    profile_layers: bool = False
    # The name of a fusion that graphpass must do without.
    without: str | None = None

    @property
    def inputs(self) -> NDArray[Any]:
        return self.model.input(_SAMPLE, self.batch)

    def error(self, output: NDArray[Any]) -> float:
        return self.model.error(_SAMPLE, output, self.batch)


@dataclass(frozen=True)
class Runner:
    """Each call returns once its work is finished."""

    calls: dict[str, Callable[[], Any]]
    """`device` and `host` give the output, from and to that place; `bare` is only the graph's replay."""
    profile: Callable[[], dict[str, Any]] = field(default=dict)
    """Further measurements, taken while the GPU is otherwise idle."""
