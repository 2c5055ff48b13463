"""Decides how an experiment that has ended goes on. No I/O."""

from collections.abc import Mapping
from dataclasses import replace

from legation_director.experiments.progress import Progress
from legation_director.experiments.record import Record
from legation_director.experiments.session import DATA_REFUSALS
from legation_protos.v1.director_pb2 import CollectionReport
from legation_protos.v1.experiments_pb2 import ResumeRequest
from legation_shared.data.fingerprints import mismatch
from legation_shared.errors import Conflict, DataChanged, InvalidArgument
from legation_shared.experiments.job import Job
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.private import parse_private
from legation_shared.experiments.secure.rules import check_secure


def resumed(
    record: Record, job: Job, request: ResumeRequest, reports: Mapping[str, CollectionReport]
) -> tuple[Plan, Progress]:
    """The plan and the progress to go on with. Raises if it could not go on exactly."""
    progress = replace(record.progress, resumed=request.id, sites=record.progress.sites or record.plan.sites)
    if not record.outcome:
        raise Conflict(f'Experiment "{record.name}" has not ended. Wait for it, or cancel it first.')
    if not progress.resumable:
        raise Conflict(
            f'Experiment "{record.name}" ended under a release that then deleted its site.state or its optimiser\'s '
            "state, so it cannot go on exactly. Submit again from exp.weights()."
        )
    rounds = request.rounds if request.HasField("rounds") else record.plan.rounds
    sites = list(request.sites) or record.plan.sites
    if set(job.functions) == {"validate"} and progress.evaluated:
        raise InvalidArgument(f'Experiment "{record.name}" has no train function, and has validated. Submit another.')
    try:
        plan = parse(Plan, vars(record.plan) | {"rounds": rounds, "sites": sites})
    except InvalidArgument as error:
        raise InvalidArgument(f"{error} A resume keeps the settings, so name more sites, or submit again.") from None
    has_nothing_left = rounds <= progress.round and (progress.round or progress.evaluated)
    if has_nothing_left and "call" not in job.functions:
        raise InvalidArgument(
            f'Experiment "{record.name}" has done {progress.round} round(s), and rounds is {rounds}. Pass a higher '
            f"total, such as {progress.round + 10}."
        )
    plan.check_new(job.functions)
    check_secure(job, plan)
    if job.private and rounds > (paid := parse_private(job.private).rounds):
        raise InvalidArgument(
            f'The noise of "{record.name}" was set for {paid} rounds. For more, call fed.train_private again with a '
            "model that holds exp.weights(), which spends another epsilon."
        )
    if request.HasField("signed"):
        plan = plan.signed(request.signed)
    for site in plan.sites:
        if site in progress.data and site in reports:
            _check_data(site, job, progress.data[site], reports[site])
    if progress.is_out_of_patience(plan):
        progress = replace(progress, patience_from=progress.round)
    return plan, progress


def _check_data(site: str, job: Job, began_with: str, report: CollectionReport) -> None:
    """Goes by the site's last report. The site's own word is checked again when it is ready."""
    reported = {dataset.name: dataset.fingerprint for dataset in report.datasets}
    names = job.required_datasets(job.functions).values()
    for name, fingerprint in zip(names, began_with.split(), strict=False):
        if reported.get(name) and (cause := mismatch(fingerprint, reported[name])):
            raise DataChanged(f'Site "{site}": {DATA_REFUSALS[cause]} Or leave it out, with exp.resume(sites=[...]).')
