"""Counters and statistics in Prometheus's text format."""

from . import _core, ps, rpc
from ._errors import invalid_argument
from ._runtime import Runtime


class Metrics:
    """Turns counters and statistics into Prometheus text. Make a new object for each scrape."""

    def __init__(self) -> None:
        self._native = _core.Metrics()

    def add(
        self, source: Runtime | rpc.Server | rpc.Channel | ps.Server, /, **labels: object
    ) -> None:
        """Adds the current values of `source`. Values with the same labels are summed."""
        if not isinstance(source, Runtime | rpc.Server | rpc.Channel | ps.Server):
            expected = "a Runtime, an rpc.Server, an rpc.Channel or a ps.Server"
            raise invalid_argument("Metrics.add", f"it takes {expected}, not {type(source)}")
        source._native.add_to(self._native, {name: str(value) for name, value in labels.items()})

    def prometheus_text(self) -> str:
        """The body of a reply to a scrape, whose content type is `text/plain; version=0.0.4`."""
        return self._native.prometheus_text()
