"""A site's side of the exchange about one question, once it is known who asks. No I/O but the history's."""

import itertools
from collections.abc import Generator
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from legation_envoy.statistics.analysis import Analysis
from legation_envoy.statistics.descriptive import Crosstab, Description, Histogram
from legation_envoy.statistics.history import History
from legation_envoy.statistics.judge import Addend, Judge
from legation_envoy.statistics.models import Model, Regression
from legation_envoy.statistics.quantiles import Quantiles
from legation_envoy.statistics.survival import Cox, KaplanMeier
from legation_envoy.statistics.table import Table
from legation_protos.v1.exchange_pb2 import Offer, Offers
from legation_protos.v1.statistics_pb2 import Question
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.secure import masks
from legation_shared.statistics.questions import MEET, SHARE, SUMS
from legation_shared.statistics.sums import to_wide
from legation_shared.wire.framing import strictly_parsed

_ANALYSES: dict[str, type[Analysis]] = {
    "count": Analysis,
    "describe": Description,
    "crosstab": Crosstab,
    "histogram": Histogram,
    "quantiles": Quantiles,
    "corr": Model,
    "glm": Regression,
    "cox": Cox,
    "kaplan_meier": KaplanMeier,
}


class Order(NamedTuple):
    operation: str
    parts: list[bytes]

    def parts_of(self, operation: str, count: int) -> list[bytes]:
        if self.operation != operation or len(self.parts) != count:
            raise InvalidArgument(f"The director asks for {self.operation!r:.50} out of turn.")
        return self.parts


class Respondent(NamedTuple):
    site: str
    identity_key: str
    min_count: int
    history: History


Answering = Generator[list[bytes], Order, None]


def answer(question: Question, table: Table, respondent: Respondent) -> Answering:
    """Yields the parts of each answer, and is sent the next order. Raises where the site refuses."""
    table.check(question)
    party = None
    fewest = respondent.min_count
    if question.roster:
        subject = masks.hash_of([b"question", question.SerializeToString(deterministic=True)])
        party = masks.Party(respondent.site, respondent.identity_key, subject, Offer(min_count=fewest))
        [offers] = (yield [party.offer.SerializeToString()]).parts_of(MEET, 1)
        fewest = max(offer.min_count for offer in party.meet(strictly_parsed(Offers, offers).offers, question.roster))
    analysis = _ANALYSES[question.kind](Judge(question, table, respondent.history, fewest))
    with closing(analysis.judge_it()) as judging, suppress(StopIteration):
        addend = next(judging)
        for turn in itertools.count():
            total = addend
            if party:
                total = yield from _add_up(party, question, respondent.site, f"{SHARE} {turn}", addend)
            addend = judging.send(total)
    order = yield [b""]
    for step in range(analysis.most_steps):
        [request] = order.parts_of(SUMS, 1)
        numbers = np.frombuffer(request, np.float64, count=len(request) // 8)
        sums = to_wide(np.ravel(analysis.sums(step, numbers)).astype(float))
        if party:
            party.mask(f"{SUMS} {step}", request).apply(sums)
        order = yield [sums.tobytes(), b"" if step else analysis.plain().astype(float).tobytes()]
    raise InvalidArgument("The director asks for more sums than the question has.")


def _add_up(
    party: masks.Party, question: Question, site: str, step: str, own: Addend
) -> Generator[list[bytes], Order, Addend]:
    """Totals an addend over the sites.

    Masks keep each share from the other sites, and seals keep the total from the director.
    """
    mask = party.mask(step, b"")
    counts = mask.apply(own.counts.astype(np.int64).view(np.uint64)[None])[0]
    bits = mask.apply_to_bits(own.bits.copy())
    order = yield [party.seal(step, counts.tobytes() + bits.tobytes())]
    for peer, sealed in zip(question.sites, order.parts_of(SHARE, len(question.sites)), strict=True):
        if peer != site:
            content = party.unseal(step, peer, sealed)
            if len(content) != counts.nbytes + bits.nbytes:
                raise InvalidArgument(
                    f'Site "{peer}" has another idea of the question. Install the same release there.'
                )
            words = np.frombuffer(content, np.uint64)
            counts += words[: len(counts)]
            bits ^= words[len(counts) :]
    return Addend(counts.view(np.int64), bits)
