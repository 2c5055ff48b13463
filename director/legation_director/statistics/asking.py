"""Puts a question to its sites, and adds up their sums."""

from collections.abc import Generator
from typing import Any, TypeVar

import numpy as np

from legation_director.experiments.exchange import Answers, Ask, Quorum
from legation_protos.v1.exchange_pb2 import Offers, Signed
from legation_protos.v1.statistics_pb2 import Question
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.blobs import MemoryBlob
from legation_shared.experiments.secure import masks
from legation_shared.statistics.questions import MEET, QUESTION, SHARE, SUMS
from legation_shared.statistics.sums import LIMBS, from_wide
from legation_shared.wire.framing import strictly_parsed

T = TypeVar("T")
Asking = Generator[Ask, Answers, T]
Findings = dict[str, Any]

_PART = range(8 << 20)
_MOST_SHARES = 100


class Sites:
    def __init__(self, question: Question) -> None:
        self.question = question
        self.plain: list[Any] = []
        """What each site sent unmasked with its last sums."""

    def _ask(self, operation: str, given: list[Buffer], parts: int) -> Asking[list[list[bytes]]]:
        """Returns each part, from every site."""
        common = list(map(MemoryBlob.of, given))
        answers = yield Ask(operation, 0, list(self.question.sites), Quorum(), common, [_PART] * parts)
        return [[b"".join(answer.parts[at].chunks()) for answer in answers.values()] for at in range(parts)]

    def have_judged(self, signed: Signed) -> Asking[None]:
        """Passes on what the sites tell each other, until all have decided to answer."""
        [said] = yield from self._ask(QUESTION, [signed.SerializeToString()], 1)
        if self.question.roster:
            offers = Offers(offers=[strictly_parsed(Signed, offer) for offer in said])
            [said] = yield from self._ask(MEET, [offers.SerializeToString()], 1)
        for _ in range(_MOST_SHARES):
            if not any(said):
                return
            [said] = yield from self._ask(SHARE, list(said), 1)
        raise InvalidArgument("The sites have not come to a decision. Install the same release everywhere.")

    def sums(self, *request: Any) -> Asking[Any]:
        """The total of the sites' next sums, as one flat array."""
        numbers = np.concatenate([[], *map(np.ravel, request)])
        shares, plain = yield from self._ask(SUMS, [numbers.tobytes()], 2)
        if len(set(map(len, shares))) > 1 or not shares[0] or len(shares[0]) % (8 * LIMBS):
            raise InvalidArgument("The sites' sums do not fit together. Install the same release everywhere.")
        self.plain = [np.frombuffer(part, count=len(part) // 8) for part in plain]
        return from_wide(masks.total_of(shares, LIMBS))
