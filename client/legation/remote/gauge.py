"""Decides whether the streams from a site are packed: only while the link is what holds them up. No clock."""

import math
from dataclasses import dataclass

_SLOW_BYTES_A_SECOND = 200e6  # on a faster link, packing costs more than it saves
_OVERHEAD_SECONDS = 0.002  # of a part on any link
_FIRST_WINDOW_SECONDS = 0.015
_WINDOW_SECONDS = 0.25
_LEAST_WINDOW_BYTES = 1 << 20  # by which packing is judged, since small parts are never packed
_FRESH_SECONDS = 20  # for which the rate without packing is taken to hold
_LEAST_SAVED = 0.03
_BUSY_SHARE = 0.6  # of the time spent packing, from which the CPU may be the limit
_BUSY_WINDOWS = 2  # in a row, as one may be a passing stall


@dataclass
class Passage:
    """How some parts came."""

    size: int = 0
    """Unpacked."""
    seconds: float = 0
    """For which they were awaited, with nothing ahead of them."""
    loading: float = 0
    packing: float = 0
    saved: int = 0
    """The bytes that packing spared the link."""


class Gauge:
    def __init__(self) -> None:
        self.packs = False
        self._window, self._length = Passage(), _FIRST_WINDOW_SECONDS
        self._plain_rate, self._measured_at = 0.0, -math.inf
        self._rests_until = -math.inf
        self._busy_windows = 0

    def note(self, part: Passage, asked_packed: bool, now: float) -> None:
        if asked_packed != self.packs:
            return
        window = self._window
        window.size += part.size
        window.seconds += part.seconds
        window.loading += part.loading + _OVERHEAD_SECONDS
        window.packing += part.packing
        window.saved += part.saved
        if window.seconds < self._length or (self.packs and window.size < _LEAST_WINDOW_BYTES):
            return
        if self.packs:
            self._judge_packed(window, now)
        else:
            self._judge_plain(window, now)
        self._window, self._length = Passage(), _WINDOW_SECONDS

    def _judge_plain(self, window: Passage, now: float) -> None:
        if self._length == _WINDOW_SECONDS:  # the first is mostly a round trip
            self._plain_rate, self._measured_at = window.size / window.seconds, now
        on_the_link = window.seconds - window.loading
        is_slow = on_the_link > max(window.size / _SLOW_BYTES_A_SECOND, window.seconds / 2)
        self.packs = is_slow and now >= self._rests_until

    def _judge_packed(self, window: Passage, now: float) -> None:
        self._busy_windows = self._busy_windows + 1 if window.packing > _BUSY_SHARE * window.seconds else 0
        is_busy = self._busy_windows >= _BUSY_WINDOWS
        is_fast = (window.size - window.saved) / window.seconds > _SLOW_BYTES_A_SECOND
        is_slower = is_busy and window.size / window.seconds < self._plain_rate
        if is_fast or (is_busy and now - self._measured_at > _FRESH_SECONDS):
            self._stop_packing()
        elif is_slower or window.saved < _LEAST_SAVED * window.size:
            self._stop_packing()
            self._rests_until = now + _FRESH_SECONDS

    def _stop_packing(self) -> None:
        self.packs = False
        self._busy_windows = 0
