"""What a secure experiment may not ask for, and the steps of its sums."""

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import Job
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.strategies import build_strategy
from legation_shared.experiments.weights import Layout

SUMMARY, VALUES = STEPS = "summary", "values"
"""The tasks that follow one whose answer is masked. The first gets the sites' offers, and the second the scales."""


def check_secure(job: Job, plan: Plan) -> None:
    if not job.roster:
        return
    if plan.sites != sorted(job.roster):
        raise InvalidArgument(
            "A secure experiment keeps its sites, since two sums that differ by a site give that site away. To change "
            "them, submit again from exp.weights()."
        )
    if plan.min_sites or plan.fraction < 1:
        raise InvalidArgument(
            f"secure=True needs every site in every round, since a sum without one site, taken from a sum with it, "
            f"gives that site away. Leave out {'min_sites' if plan.min_sites else 'fraction'}."
        )
    if not build_strategy(*plan.strategy).needs_only_the_mean:
        raise InvalidArgument(
            f"{plan.strategy[0]} needs each site's own update, which secure=True hides. Use FedAvg, Scaffold or a "
            "server optimiser."
        )


def layouts_of(job: Job, operation: str) -> list[Layout]:
    """Of the parts that a site returns."""
    if operation != "train":
        return []
    return [job.form.layout, job.form.controls] if job.controls else [job.form.layout]
