"""What `fed.open` returns: one function at the sites, to be called again and again."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from legation.experiments.experiment import Experiment
from legation.experiments.submission import pack_params, send
from legation.experiments.waiting import failure_of, follow
from legation.remote.connection import Connection
from legation_protos.v1 import experiments_pb2 as pb
from legation_protos.v1.exchange_pb2 import Terms
from legation_shared.encoding import Buffer
from legation_shared.errors import LegationError, Unavailable
from legation_shared.experiments.signatures import sign


class Calls:
    """`calls(**params)` returns `{site: function(site, **params)}`. Closing it ends the workers and their states.

    A call that fails or is interrupted leaves every `site.state` as the last complete call left it.

    Attributes:
        experiment: Stands for all the calls, as in `calls.experiment.log`.
    """

    def __init__(
        self, connection: Connection, experiment: Experiment, function: Callable[..., Any], timeout: float | None
    ) -> None:
        self.experiment = experiment
        self._connection, self._function, self._timeout = connection, function, timeout
        self._done: int | None = 0  # how many calls, or None if the last one did not return
        self._is_closed = False
        self._turn = threading.Lock()

    def __call__(self, /, **params: Any) -> dict[str, Any]:
        if self._is_closed:
            raise LegationError("This fed.open has been closed. Open another.")
        packed = pack_params(params, {"call": self._function})
        with self._turn:
            done = self._start_again() if self._done is None else self._done
            self._done = None
            try:
                self._make(done + 1, packed)
            except BaseException:
                with suppress(LegationError):
                    self.experiment.cancel()
                raise
            self._done = done + 1
            return self.experiment._results()

    def _start_again(self) -> int:
        self.experiment.cancel()
        return self.experiment.resume().round

    def _make(self, number: int, packed: list[Buffer]) -> None:
        """Makes a call, and waits until its results are stored, through any restart of an envoy or the director."""
        experiment = self.experiment
        digest = hashlib.sha256()
        for buffer in packed:
            digest.update(buffer)
        signed = sign(
            self._connection.identity.key, Terms(experiment=experiment.id, call=number, params=digest.digest())
        )
        request = pb.CallRequest(experiment=experiment.id, number=number, size=sum(map(len, packed)), signed=signed)

        def hand_in() -> pb.Experiment:
            return send(self._connection, "Call", request, packed, patience=0)

        def ask(seconds: float) -> pb.Experiment:
            found = experiment._ask("Get", seconds, patience=0, number=number)
            if found.round >= number:
                return found
            if found.status == "finished":  # it was idle for long
                experiment.resume()
                return hand_in()
            return hand_in() if found.awaits_call else found

        def is_over(found: pb.Experiment) -> bool:
            return found.round >= number or found.status in ("failed", "cancelled")

        with suppress(Unavailable):
            if hand_in().round >= number:
                return
        found = follow(experiment.name, ask, is_over, 1, self._timeout, first_round=number - 1)
        if found.round < number:
            raise failure_of(found)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.experiment._discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f'<legation.Calls "{self.experiment.name}" at {", ".join(self.experiment.sites)}>'
