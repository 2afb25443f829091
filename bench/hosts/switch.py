"""An Ethernet switch with delay, loss and a rate limit, for kernels that lack netem.

It makes the TAP devices port1 to port4. A frame goes to the port whose number is the last byte of
its destination address, or to all other ports if it is a broadcast.
"""

import argparse
import contextlib
import fcntl
import heapq
import os
import random
import select
import struct
import time

PORTS = range(1, 5)
MAX_QUEUE_SECONDS = 0.05
TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x2, 0x1000


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return tap


class Link:
    """One direction of the cable between a host and the switch."""

    def __init__(self, bytes_per_second: float) -> None:
        self._rate = bytes_per_second
        self._free_at = 0.0

    def transmit(self, frame: bytes, now: float) -> float | None:
        """When the frame's last byte has been sent, or None if the queue is full."""
        if self._free_at - now > MAX_QUEUE_SECONDS:
            return None
        self._free_at = max(self._free_at, now) + len(frame) / self._rate
        return self._free_at


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-hosts", description=__doc__)
    parser.add_argument("--delay-ms", type=float, default=1)
    parser.add_argument("--loss-percent", type=float, default=0.1)
    parser.add_argument("--rate-mbit", type=float, default=500)
    options = parser.parse_args()
    taps = {port: open_tap(f"port{port}") for port in PORTS}
    to_switch = {tap: Link(options.rate_mbit * 1e6 / 8) for tap in taps.values()}
    to_host = {tap: Link(options.rate_mbit * 1e6 / 8) for tap in taps.values()}
    print(
        f"{options.rate_mbit:g} Mbit/s and {options.delay_ms:g} ms each way, "
        f"{options.loss_percent:g} % of frames lost",
        flush=True,
    )

    # Each entry is a time, whether the frame then reaches its host or the switch, and the port.
    in_flight: list[tuple[float, bool, int, bytes]] = []
    while True:
        timeout = max(0, in_flight[0][0] - time.monotonic()) if in_flight else None
        for source in select.select(taps.values(), [], [], timeout)[0]:
            frame = os.read(source, 65536)
            sent = to_switch[source].transmit(frame, time.monotonic())
            if sent and 100 * random.random() >= options.loss_percent:
                is_broadcast = frame[0] & 1
                for target in set(taps.values()) - {source} if is_broadcast else [taps[frame[5]]]:
                    heapq.heappush(in_flight, (sent, False, target, frame))
        while in_flight and in_flight[0][0] <= time.monotonic():
            now, has_arrived, target, frame = heapq.heappop(in_flight)
            if has_arrived:
                with contextlib.suppress(OSError):  # The port is not up yet.
                    os.write(target, frame)
            elif sent := to_host[target].transmit(frame, now):
                heapq.heappush(in_flight, (sent + options.delay_ms / 1000, True, target, frame))


if __name__ == "__main__":
    main()
