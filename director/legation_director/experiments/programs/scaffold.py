"""The director's half of SCAFFOLD (Karimireddy et al., 2020).

The server's control variate is the mean of the sites', weighted by examples. A site that has not trained yet counts
with zeros, and with the mean number of examples. The slots hold the weighted sum.
"""

from collections.abc import Sequence
from dataclasses import replace

from legation_director.experiments.exchange import Expected
from legation_director.experiments.programs.gathering import Gathered
from legation_director.experiments.programs.program import Allocate, State
from legation_director.experiments.programs.training import Training
from legation_director.experiments.record import slots_file
from legation_shared.experiments import aggregation
from legation_shared.experiments.blobs import Blob
from legation_shared.experiments.job import Job
from legation_shared.experiments.plan import Plan


class ScaffoldTraining(Training):
    def __init__(self, job: Job, plan: Plan, allocate: Allocate) -> None:
        super().__init__(job, plan, allocate)
        self._controls = job.form.controls
        self.slots_size = aggregation.sums_size(self._controls)

    def _parts(self, state: State) -> tuple[Sequence[Blob], Sequence[Expected]]:
        examples = state.progress.examples
        total = sum(examples.values()) * len(self._plan.sites) / len(examples) if examples else 1
        control = self._allocate("", self._controls.size, b"")
        aggregation.divide_sums(self._controls, _sums(state), total, control)
        return [state.weights, control], [self._form.layout, self._controls]

    def _combine(self, number: int, state: State, gathered: Gathered) -> State:
        weights = super()._combine(number, replace(state, slots=None), gathered).weights
        sums = self._allocate(slots_file(number), self.slots_size, b"")
        aggregation.add_to_sums(self._controls, _sums(state), gathered.parts[1], gathered.counts, sums)
        return State(replace(state.progress, examples=state.progress.examples | gathered.examples), weights, sums)


def _sums(state: State) -> Blob | None:
    """The weighted sum of the control variates. None stands for zeros: at first, and once the sites change."""
    return state.slots if state.progress.examples else None
