"""The Prometheus metrics of one replica."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from ftn_platform.serving.model import ModelWatcher
from ftn_platform.serving.request_queue import RequestQueue

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self, watcher: ModelWatcher, queue: RequestQueue) -> None:
        disable_created_metrics()
        self._watcher = watcher
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("ftn_requests", "Replies.", ["route", "status", "version"], registry=registry)
        self._seconds = Histogram(
            "ftn_request_seconds", "Time to reply.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._model = Gauge("ftn_model_info", "The version being served.", ["name", "version"], registry=registry)
        Gauge("ftn_queue_length", "Requests waiting or running.", registry=registry).set_function(lambda: queue.length)
        stale = Gauge("ftn_alias_stale", "1 while the alias cannot be followed.", registry=registry)
        stale.set_function(lambda: watcher.problem is not None)
        ProcessCollector(registry=registry)

    def observe(self, route: str, status: int, version: str, seconds: float) -> None:
        self._requests.labels(route, status, version).inc()
        self._seconds.labels(route).observe(seconds)

    def exposition(self) -> bytes:
        model = self._watcher.current
        self._model.clear()
        self._model.labels(model.name, model.version).set(1)
        return generate_latest(self._registry)
