"""Which program answers a question."""

from collections.abc import Callable

from legation_director.statistics import descriptive, models, survival
from legation_director.statistics.asking import Asking, Findings, Sites
from legation_protos.v1.exchange_pb2 import Signed
from legation_protos.v1.statistics_pb2 import Question

_PROGRAMS: dict[str, Callable[[Sites], Asking[Findings]]] = {
    "count": descriptive.count,
    "describe": descriptive.describe,
    "crosstab": descriptive.crosstab,
    "histogram": descriptive.histogram,
    "quantiles": descriptive.quantiles,
    "corr": models.corr,
    "glm": models.glm,
    "cox": models.cox,
    "kaplan_meier": survival.kaplan_meier,
}


def program_for(question: Question, signed: Signed) -> Asking[Findings]:
    sites = Sites(question)
    yield from sites.have_judged(signed)
    return (yield from _PROGRAMS[question.kind](sites))
