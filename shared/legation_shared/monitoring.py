"""Logs and Prometheus metrics of a director or an envoy. Neither holds samples."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from legation_shared.errors import Conflict
from legation_shared.extras import needing
from legation_shared.text import printable
from legation_shared.wire.address import split_address

meters: Counter[str] = Counter()
"""Names that end in "_total" only rise. The others are current values."""


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Further lines are indented, so that text from another party cannot pass for an entry.
        text = printable(super().format(record), keep="\n").replace("\n", "\n    ")
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {text}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": record.levelname, "message": super().format(record)})


def log_to_stderr(style: str = "plain") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if style == "json" else _Plain())
    log = logging.getLogger("legation")
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)


def serve_metrics(address: str) -> None:
    with needing("metrics"):
        from prometheus_client import REGISTRY, start_http_server
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    class Collector:
        def collect(self) -> Iterator[Any]:
            for name, value in meters.copy().items():
                family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                yield family(f"legation_{name}", name.replace("_", " "), value)

    host, port = split_address(address)
    REGISTRY.register(Collector())  # type: ignore[arg-type,unused-ignore]
    try:
        start_http_server(port, host.strip("[]"))
    except OSError as error:
        raise Conflict(f"Cannot serve metrics on {address}: {error.strerror}. Choose another with --metrics.") from None
