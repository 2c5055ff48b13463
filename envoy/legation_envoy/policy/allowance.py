"""How much an experiment may send from a site. The gate enforces it, and review shows it. No I/O."""

import re
from collections.abc import Collection

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import MAX_RESULT_BYTES, Job
from legation_shared.experiments.proposals import Proposal
from legation_shared.experiments.secure.rules import layouts_of

PLAIN_METRIC_BYTES = 64_000
POOLED_METRIC_BYTES = 16_000_000
_PRIVATE_METRIC_BYTES = 8  # validate's one noised number
CAUTION = "The code can put anything that it reads into what it returns."


def metric_bytes(job: Job) -> int:
    """The most that one task's metrics may take, with an AUC's counts. Code that names a large kind gets more."""
    is_pooled = any(re.search(r"\b(AUC|Confusion)\b", source) for source in job.files.values())
    return POOLED_METRIC_BYTES if is_pooled else PLAIN_METRIC_BYTES


def check_sizes(job: Job, task: pb.Task, sizes: list[int]) -> None:
    if task.operation in ("run", "call"):
        if len(sizes) != 1 or sizes[0] > MAX_RESULT_BYTES:
            raise InvalidArgument(f"It returned {sum(sizes):,} bytes; expected at most {MAX_RESULT_BYTES:,}.")
        return
    expected = [layout.size for layout in layouts_of(job, task.operation)]
    if task.operation == "rank":
        expected = [2 * size for size in task.sizes[1:]]  # for each edge, a count of either class
    if sizes != expected:
        raise InvalidArgument(f"It returned {sum(sizes):,} bytes in {len(sizes)} part(s); expected {sum(expected):,}.")


def in_words(proposal: Proposal) -> str:
    job = proposal.job
    if job.functions.keys() & {"run", "call"}:
        return f"whatever the function returns, up to {MAX_RESULT_BYTES:,} bytes in each call"
    weights = proposal.model.update_bytes if "train" in job.functions else 0
    metrics = metric_bytes(job) * len(job.functions)
    if job.private:
        metrics = _PRIVATE_METRIC_BYTES * (len(job.functions) - 1)
    noised = ", all with noise" if job.private else ""
    masked = f", only within a masked sum over {len(job.roster)} sites" if job.roster else ""
    return f"each round, {weights:,} bytes of weights, and metrics of up to {metrics:,} bytes{noised}{masked}"


def for_laypeople(proposal: Proposal, grants: Collection[str]) -> list[str]:
    """What would leave and who would see it, in plain sentences. `grants` are the user's."""
    job = proposal.job
    if job.functions.keys() & {"run", "call"}:
        what = "Whatever the code returns goes to the researcher. That could be the records themselves."
    elif "train" in job.functions:
        what = "The numbers that make up a model trained on your data leave, with scores such as its accuracy."
    else:
        what = "Scores of a model on your data leave, such as its accuracy."
    if job.roster:
        who = f"Your answer is masked. Only its sum with those of {len(job.roster) - 1} other sites can be read."
    else:
        who = "The director, which coordinates the sites, can read your site's answer by itself."
    if job.private:
        return [what, who, "Noise limits what it shows of any one record. None of the researcher's code runs."]
    if "errors" in grants or "stream" in grants:
        text = "This user's grant also lets error messages and printed text leave, which can quote your data."
    else:
        text = "Error messages and printed text stay here, unless you release them."
    return [what, who, text, f"{CAUTION} Approve only code that someone you trust has read."]
