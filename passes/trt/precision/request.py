"""What a caller asks of calibration, checked before any long work."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from passes.ir import GraphpassError, Model
from passes.ops.quantization import QUANTIZING_OPS
from passes.trt.precision.histogram import METHODS
from passes.trt.precision.table import CalibrationTable, check_table, read_table

# A folder of .npz files, one such file, or batches: arrays by input name, or bare for a lone input.
Samples: TypeAlias = str | os.PathLike[str] | Iterable[Any]
TableSource: TypeAlias = str | os.PathLike[str] | CalibrationTable

_DEFAULT_METHOD, _DEFAULT_PERCENTILE = "percentile", 99.99


class CalibrationRequest:
    """What reads and runs samples is imported only if there are any: most conversions have none."""

    def __init__(
        self,
        model: Model,
        precision: str,
        samples: Samples | None,
        table: TableSource | None,
        method: str | None,
        percentile: float | None,
    ) -> None:
        self._model = model
        self._method = (method or _DEFAULT_METHOD).lower()
        self._percentile = _DEFAULT_PERCENTILE if percentile is None else percentile
        is_informed = samples is not None or table is not None
        is_trained = precision == "int8" and any(graph.find(*QUANTIZING_OPS) for graph in model.graphs)
        for is_wrong, message in (
            (self._method not in METHODS, f"calibration must be one of {', '.join(METHODS)}, not {method!r}"),
            (
                not 0 < self._percentile <= 100,
                f"the percentile must be above 0 and at most 100, not {percentile}",
            ),
            (samples is not None and table is not None, "give samples or a calibration table, not both"),
            (is_informed and precision == "fp32", "samples and tables serve fp16, bf16 and int8, not fp32"),
            (
                precision == "int8" and not is_informed and not is_trained,
                "int8 needs the ranges of the model's tensors: give samples or a calibration table",
            ),
            (samples is None and (method, percentile) != (None, None), "a calibration method needs samples"),
            (
                percentile is not None and self._method != "percentile",
                f"calibration by {self._method} takes no percentile",
            ),
        ):
            if is_wrong:
                raise GraphpassError(message)
        self._table = table if table is None or isinstance(table, CalibrationTable) else read_table(table)
        self._samples = None
        if samples is not None:
            from passes.trt.precision.samples import open_samples

            self._samples = open_samples(samples)

    def table(self, progress: Callable[[str], None]) -> CalibrationTable | None:
        """For the model as it is now, which is once it has been optimized."""
        if self._samples is not None:
            from passes.trt.precision.measure import measure

            return measure(self._model, self._samples, self._method, self._percentile, progress)
        if self._table is not None:
            check_table(self._table, self._model)
        return self._table
