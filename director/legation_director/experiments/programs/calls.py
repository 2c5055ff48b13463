"""`fed.run` and `fed.open`: each site's result is passed on as it is."""

from dataclasses import replace

from legation_director.experiments.exchange import Ask, Quorum
from legation_director.experiments.programs.program import Report, Round, State
from legation_director.experiments.progress import Progress
from legation_director.experiments.record import results_file
from legation_shared.experiments.blobs import JoinedBlob
from legation_shared.experiments.job import MAX_RESULT_BYTES, Job
from legation_shared.experiments.plan import Plan


class Calling:
    """A round is one call. "run" has one, with the job's params; "call" has any number, each with its own."""

    slots_size = 0

    def __init__(self, job: Job, plan: Plan) -> None:
        self.operations = list(job.functions)
        self._sites = plan.sites

    def is_done(self, progress: Progress) -> bool:
        return self.operations == ["run"] and progress.round > 0

    def round(self, state: State) -> Round:
        number = state.progress.round + 1
        params = [state.call] if state.call else []
        answers = yield Ask(self.operations[0], number, self._sites, Quorum(), params, [range(1, MAX_RESULT_BYTES + 1)])
        results = [answers[site].parts[0] for site in self._sites]
        progress = replace(state.progress, round=number, results=[result.size for result in results])
        return State(progress, state.weights), Report([], {results_file(number): (b"", JoinedBlob(results))})
