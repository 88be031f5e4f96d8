"""The distribution of a tensor's magnitudes over any number of samples, and where to clip it for INT8."""

import math

import numpy as np

from passes.ir import Array
from passes.trt.network.precision import largest_magnitude
from passes.trt.precision.products import TOP_LEVEL

METHODS = ("max", "percentile", "entropy")

_BINS = 4096
_CHUNK = 1 << 18
_ENTROPY_CANDIDATES = 128
# A distribution of a few spikes would otherwise tempt the entropy method to clip real signal.
_ENTROPY_KEEPS_PERCENT = 99.0


class Histogram:
    """Counts magnitudes other than zero, which every scale represents exactly.

    The bins span a power of two and merge when a larger value comes, so one pass suffices, the memory is
    fixed, and the order of the samples does not matter.
    """

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self._largest = 0.0

    @property
    def _width(self) -> float:
        return math.ldexp(1 / _BINS, math.frexp(self._largest)[1])

    def add(self, x: Array) -> None:
        before = self._width
        self._largest = max(self._largest, largest_magnitude(x))
        if (factor := int(min(self._width / before, _BINS))) > 1:
            merged = self._counts.reshape(-1, factor).sum(axis=1)
            self._counts = np.pad(merged, (0, _BINS - merged.size))
        flat = x.ravel("K")
        for start in range(0, flat.size, _CHUNK):
            chunk = np.abs(flat[start : start + _CHUNK], dtype=np.float64)
            bins = chunk[(chunk > 0) & (chunk < np.inf)] / self._width
            self._counts += np.bincount(bins.astype(np.intp), minlength=_BINS)

    def limit(self, method: str, percentile: float) -> float:
        """The magnitude that should map to the top level."""
        if method == "max" or not self._largest:
            return self._largest
        bins = self._bins_holding(percentile) if method == "percentile" else self._least_divergent()
        return min(bins * self._width, self._largest)

    def _bins_holding(self, percent: float) -> int:
        totals = self._counts.cumsum()
        return int(np.searchsorted(totals, totals[-1] * (percent / 100))) + 1

    def _least_divergent(self) -> int:
        most = self._bins_holding(100)
        least = max(self._bins_holding(_ENTROPY_KEEPS_PERCENT), TOP_LEVEL + 1)
        candidates = np.linspace(most, least, _ENTROPY_CANDIDATES).astype(int).tolist()
        return int(min(candidates, key=self._divergence))

    def _divergence(self, bins: int) -> float:
        """Kullback-Leibler, between the first bins with the outliers clipped in, and their 128 levels."""
        kept = self._counts[:bins].astype(np.float64)
        level = np.arange(bins) * (TOP_LEVEL + 1) // bins
        clipped = kept.copy()
        clipped[-1] += self._counts[bins:].sum()
        occupied = clipped > 0
        spread = np.bincount(level, kept) / np.maximum(np.bincount(level, occupied), 1)
        # Half a count stands for a level that only outliers reach.
        quantized = np.maximum(spread[level], 0.5)
        return float(np.sum(clipped[occupied] * np.log(clipped[occupied] / quantized[occupied])))
