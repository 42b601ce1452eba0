"""The 32-bit clock of a Kinect v1 or v2."""

_WRAP = 2**32


class TickClock:
    """Seconds that keep rising when the counter wraps, which a Kinect v1's does every 72 s."""

    def __init__(self, ticks_per_s: float) -> None:
        self._ticks_per_s = ticks_per_s
        self._ticks: int | None = None

    def seconds(self, ticks: int) -> float:
        last = ticks if self._ticks is None else self._ticks
        # The shorter way round, since color and depth arrive a little out of order.
        self._ticks = last + (ticks - last + _WRAP // 2) % _WRAP - _WRAP // 2
        return self._ticks / self._ticks_per_s
