"""Rounds of training and validation."""

from collections.abc import Generator, Sequence
from dataclasses import replace

from legation_director.experiments.exchange import Answers, Ask, Expected, Quorum
from legation_director.experiments.programs.gathering import Gathered, Gathering, OpenGathering
from legation_director.experiments.programs.masked import MaskedGathering
from legation_director.experiments.programs.pooling import Scores
from legation_director.experiments.programs.program import Allocate, Report, Round, State
from legation_director.experiments.progress import Progress
from legation_director.experiments.record import slots_file, weights_file
from legation_shared.errors import InvalidArgument
from legation_shared.experiments import aggregation, quantising
from legation_shared.experiments.blobs import Blob, MemoryBlob
from legation_shared.experiments.job import Job
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.strategies import build_strategy


class Training:
    """Sites train from the model, a strategy combines their updates, and sites validate the result."""

    def __init__(self, job: Job, plan: Plan, allocate: Allocate) -> None:
        self.operations = list(job.functions) if plan.rounds else ["validate"]
        self._plan = plan
        self._form = job.form
        self._is_rounded = bool(job.compress)
        self._allocate_kept = allocate
        self._strategy = build_strategy(*plan.strategy)
        self._quorum = Quorum(plan.min_sites, plan.round_timeout)
        self._gathering: Gathering = MaskedGathering(job) if job.roster else OpenGathering()
        self._header = job.form.layout.safetensors_header()
        self._errors_size = quantising.errors_size(job.form.layout) if job.compress else 0
        self.slots_size = aggregation.slots_size(job.form.layout, self._strategy) + self._errors_size

    def is_done(self, progress: Progress) -> bool:
        if not self._plan.rounds:
            return progress.evaluated
        return progress.round >= self._plan.rounds or progress.is_out_of_patience(self._plan)

    def round(self, state: State) -> Round:
        if not self._plan.rounds:
            scores = yield from self._validate(0, state.weights)
            progress = state.progress.after_evaluating(self._plan, *scores)
            return replace(state, progress=progress), Report(self._gathering.shown(scores.rows))
        number = state.progress.round + 1
        state, scores = yield from self._train(number, state)
        if "validate" in self.operations:
            scores = scores.joined((yield from self._validate(number, state.weights)))
        files = {weights_file(number): (self._header, state.weights)}
        if state.slots and state.slots.size:
            files[slots_file(number)] = b"", state.slots
        progress = state.progress.after(self._plan, *scores)
        return replace(state, progress=progress), Report(self._gathering.shown(scores.rows), files)

    def _validate(self, number: int, weights: Blob) -> Generator[Ask, Answers, Scores]:
        ask = Ask("validate", number, self._plan.sites, self._quorum, [weights])
        gathered = yield from self._gathering.gather(ask)
        return (yield from gathered.scoring)

    def _train(self, number: int, state: State) -> Generator[Ask, Answers, tuple[State, Scores]]:
        if state.slots:
            state.slots.verify()  # the weights are checked as they are sent
        ask = Ask("train", number, self._plan.sampled(number), self._quorum, *self._parts(state))
        gathered = yield from self._gathering.gather(ask)
        try:
            combined = self._combine(number, state, gathered)
        except InvalidArgument as error:
            raise InvalidArgument(f"Round {number}, after {self._plan.strategy[0]}: {error}") from None
        state = self._rounded(number, state, combined) if self._is_rounded else combined
        return state, (yield from gathered.scoring)

    def _rounded(self, number: int, before: State, after: State) -> State:
        """`after`, with its change rounded. What that leaves out follows the strategy's own slots."""
        layout, own_slots = self._form.layout, after.slots or MemoryBlob(0)
        weights = self._allocate_kept(weights_file(number), layout.size, self._header)
        slots = self._allocate_kept(slots_file(number), own_slots.size + self._errors_size, b"")
        for chunk in own_slots.chunks():
            slots.append(chunk)
        for block, errors in quantising.rounded(layout, before.weights, after.weights, before.slots, own_slots.size):
            weights.append(block)
            for error in errors:
                slots.append(error)
        return State(after.progress, weights, slots)

    def _allocate(self, name: str, size: int, header: bytes) -> Blob:
        """An empty blob for what is combined. That is not yet what is kept, if it is rounded first."""
        if self._is_rounded:
            return self._allocate_kept("", size, b"")
        return self._allocate_kept(name, size, header)

    def _parts(self, state: State) -> tuple[Sequence[Blob], Sequence[Expected]]:
        """What a site gets to train, and what it gives back."""
        return [state.weights], [self._form.layout]

    def _combine(self, number: int, state: State, gathered: Gathered) -> State:
        layout = self._form.layout
        weights = self._allocate(weights_file(number), layout.size, self._header)
        slots = self._allocate(slots_file(number), aggregation.slots_size(layout, self._strategy), b"")
        updates, counts = gathered.parts[0], gathered.counts
        aggregation.aggregate(layout, self._strategy, updates, counts, (state.weights, state.slots), (weights, slots))
        return State(state.progress, weights, slots)
