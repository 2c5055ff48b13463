"""Streams of streams."""

import itertools
import queue
import threading
import time
from concurrent.futures import Future
from typing import Any

from legation_shared.errors import InvalidArgument, StateMismatch
from legation_shared.order.determinism import refuse_if_guarded
from legation_shared.order.states import check_state, stamp
from legation_shared.streams.stream import END, Stream

_QUICK_SECONDS = 0.002


class _Combined(Stream):
    """A stream made of others.

    It moves its inputs on, so their `padding` and `epoch` can be read. An input given twice is copied.
    """

    kind: str

    def __init__(self, *streams: Stream) -> None:
        if not streams or not all(isinstance(stream, Stream) for stream in streams):
            found = ", ".join(type(stream).__name__ for stream in streams) or "nothing"
            raise InvalidArgument(f"{self.kind} got {found}; expected one or more streams, from dataset.batches().")
        self._inputs: list[Stream] = []
        for stream in streams:
            self._inputs.append(stream._copy() if set(stream._sources()) & set(self._sources()) else stream)
        self._at = 0

    def _sources(self) -> list[Any]:
        return [source for stream in self._inputs for source in stream._sources()]

    def _copy(self) -> Stream:
        return type(self)(*(stream._copy() for stream in self._inputs))

    def _driven_by(self, providers: list[Any]) -> Stream:
        left = iter(providers)
        return type(self)(*(s._driven_by(list(itertools.islice(left, len(s._sources())))) for s in self._inputs))

    def split_providers(self) -> list[Any]:
        return [provider for stream in self._inputs for provider in stream.split_providers()]

    def _finish(self) -> None:
        for stream in self._inputs:
            stream._finish()
        self._at = 0

    def close(self) -> None:
        for stream in self._inputs:
            stream.close()

    def state_dict(self) -> dict[str, Any]:
        return stamp(self.kind, count=len(self._inputs), inputs=[stream.state_dict() for stream in self._inputs])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_state(state, self.kind, count=len(self._inputs))
        if not isinstance(states := state.get("inputs"), list) or len(states) != len(self._inputs):
            raise StateMismatch("The state is damaged: it lacks the states of its inputs.")
        before = [stream.state_dict() for stream in self._inputs]
        for number, stream in enumerate(self._inputs):
            try:
                stream.load_state_dict(states[number])
            except StateMismatch as error:
                for loaded in range(number):
                    self._inputs[loaded].load_state_dict(before[loaded])
                raise StateMismatch(f"Input {number + 1} of {self!r}: {error}") from None
        self._at = 0

    def __len__(self) -> int:
        return sum(map(len, self._inputs))

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(repr, self._inputs))})"


class Zip(_Combined):
    """Tuples with one item of each stream, until the shortest ends. The next run starts them all anew."""

    kind = "zip"

    def _peek(self) -> Any:
        items = []
        for stream in self._inputs:
            if (item := stream._peek()) is END:
                return END
            items.append(item)
        return tuple(items)

    def _advance(self) -> None:
        for stream in self._inputs:
            stream._advance()

    def _ready(self) -> bool:
        return all(stream._ready() for stream in self._inputs)

    def __len__(self) -> int:
        return min(map(len, self._inputs))


class Chain(_Combined):
    """The items of each stream in turn."""

    kind = "chain"

    def _peek(self) -> Any:
        while (item := self._inputs[self._at]._peek()) is END and self._at + 1 < len(self._inputs):
            self._at += 1
        return item

    def _advance(self) -> None:
        self._inputs[self._at]._advance()

    def _ready(self) -> bool:
        return self._inputs[self._at]._ready()


class GreedyJoin(_Combined):
    """Every item of every stream, from whichever is ready first. Each keeps its own order.

    An input that would have to wait is peeked at on a thread, and is that thread's alone until it answers.
    """

    kind = "greedy_join"

    def __init__(self, *streams: Stream) -> None:
        super().__init__(*streams)
        if len(streams) > 1:
            refuse_if_guarded(f"greedy_join of {len(streams)} streams yields in order of arrival", "Use zip or chain.")
        self._waits: dict[int, Future[Any]] = {}
        self._answers: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._ended: set[int] = set()
        self._local = {
            at for at, stream in enumerate(self._inputs) if not any(s._source.site_count for s in stream._sources())
        }
        self._quick: set[int] = set()  # local inputs that last answered faster than a thread is worth
        self._lock = threading.Lock()
        self._closed = False

    def _peek(self) -> Any:
        self._closed = False
        count = len(self._inputs)
        while len(self._ended) < count:
            for _ in range(count):
                if (item := self._try(self._at)) is not END:
                    return item
                self._at = (self._at + 1) % count
            if self._waits:
                self._answers.get()
        return END

    def _try(self, at: int) -> Any:
        """The input's next item if it has one now, otherwise END."""
        stream = self._inputs[at]
        if at in self._waits:
            if not self._waits[at].done():
                return END
            if self._waits.pop(at).result() is END:
                self._ended.add(at)
                return END
            return stream._peek()
        if at in self._ended:
            return END
        if stream._ready():
            return stream._peek()
        if at in self._quick:
            if (item := self._timed_peek(at)) is END:
                self._ended.add(at)
            return item
        self._waits[at] = Future()
        threading.Thread(target=self._wait, args=[at, self._waits[at]], name="legation-join", daemon=True).start()
        return END

    def _timed_peek(self, at: int) -> Any:
        start = time.perf_counter()
        item = self._inputs[at]._peek()
        if at in self._local and time.perf_counter() - start < _QUICK_SECONDS:
            self._quick.add(at)
        else:
            self._quick.discard(at)
        return item

    def _wait(self, at: int, answer: "Future[Any]") -> None:
        item, error = None, None
        try:
            item = self._timed_peek(at)
        except BaseException as raised:
            error = raised
        with self._lock:
            if self._closed:
                self._inputs[at].close()
            if error:
                answer.set_exception(error)
            else:
                answer.set_result(item)
        self._answers.put(at)

    def _advance(self) -> None:
        self._inputs[self._at]._advance()
        self._at = (self._at + 1) % len(self._inputs)

    def _ready(self) -> bool:
        return False

    def _settle(self) -> None:
        """Waits for the threads that still peek, and drops their answers."""
        while self._waits:
            self._waits.popitem()[1].exception()
        self._ended.clear()

    def _finish(self) -> None:
        self._settle()
        super()._finish()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._settle()
        super().load_state_dict(state)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for at, stream in enumerate(self._inputs):
                if at not in self._waits or self._waits[at].done():
                    stream.close()


zip, chain, greedy_join = Zip, Chain, GreedyJoin
