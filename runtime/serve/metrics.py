"""What Prometheus reads."""

from __future__ import annotations

from typing import Callable

import prometheus_client as prometheus
from starlette.responses import Response

from edgewright.runtime.bundle.result import Result

_BUCKETS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)


class Metrics:
    """The server's counters. `queued` gives the number of pictures being uploaded, waiting or running."""

    def __init__(self, queued: Callable[[], int]) -> None:
        # It has a registry of its own, since the application around this one may use the global one.
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter("edgewright_requests", "Posts to /detect.", ["status"], registry=registry)
        self.boxes = prometheus.Counter("edgewright_boxes", "Boxes given.", registry=registry)
        self.seconds = prometheus.Histogram(
            "edgewright_request_seconds", "From a request to its boxes.", buckets=_BUCKETS, registry=registry
        )
        prometheus.Gauge("edgewright_queue", "Pictures in progress.", registry=registry).set_function(queued)
        self._bundle = prometheus.Info("edgewright_bundle", "The engine in use.", registry=registry)

    def response(self, result: Result) -> Response:
        """The answer to `/metrics`, given the result of the engine in use."""
        self._bundle.info({key: getattr(result, key) for key in ("engine", "precision", "verdict", "identity")})
        return Response(prometheus.generate_latest(self._registry), media_type="text/plain; version=0.0.4")
