"""The server's Prometheus metrics."""

import functools
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from passes.server.errors import Code
from passes.server.scheduler import Scheduler
from passes.server.versions import Versions

_BUCKET_SECONDS = [0.00025 * 2**power for power in range(17)]


class Metrics(Collector):
    def __init__(self, versions: Versions, scheduler: Scheduler) -> None:
        self._versions, self._scheduler = versions, scheduler
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        requests = Histogram(
            "graphpass_request_seconds",
            "Predictions, and their time in the server.",
            ["api", "status"],
            registry=self.registry,
            buckets=_BUCKET_SECONDS,
        )
        self._requests = functools.cache(requests.labels)

    def observe(self, api: str, code: Code, seconds: float) -> None:
        self._requests(api, code.name).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("graphpass_batches", "Batches run, of any size.", self._scheduler.batches)
        yield CounterMetricFamily("graphpass_failed_loads", "Loads that failed.", self._versions.failed_loads)
        if (current := self._versions.current) is None:
            return
        statistics = current.model.statistics
        yield GaugeMetricFamily("graphpass_model_version", "The version that serves.", current.version)
        for name in "engine_calls", "plugin_calls", "builds", "specializations":
            described = f"{name.replace('_', ' ').capitalize()} of this version."
            yield CounterMetricFamily(f"graphpass_{name}", described, getattr(statistics, name))
        fallbacks = CounterMetricFamily("graphpass_fallbacks", "Fallbacks of this version.", labels=["cause"])
        for cause, count in statistics.fallbacks.items():
            fallbacks.add_metric([cause], count)
        yield fallbacks
