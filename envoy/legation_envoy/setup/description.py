"""A collection in words, for `check` and the console."""

from collections.abc import Iterator

from legation_envoy.config import Privacy
from legation_envoy.sandbox.bubblewrap import Sandbox
from legation_envoy.sandbox.confinement import describe
from legation_protos.v1.director_pb2 import CollectionReport
from legation_shared.data.shapes import format_shape, parse_shape
from legation_shared.data.survey import Survey, format_structure


def collection_facts(
    report: CollectionReport, grants: dict[str, list[str]], privacy: Privacy, sandbox: Sandbox | None
) -> Iterator[tuple[str, str]]:
    """Yields labels with their texts."""
    users = {grant: ", ".join(names) for grant, names in grants.items()}
    yield "description", report.description
    yield "sample_shape", format_shape(parse_shape(report.sample_shape))
    yield "target_shape", format_shape(parse_shape(report.target_shape))
    yield "may stream", users["stream"] or "nobody"
    yield "may run", users["run"] or "nobody without review"
    analysts = users["analyse"] and f"{users['analyse']}, over at least {privacy.min_count} rows"
    yield "may analyse", analysts or "nobody"
    if privacy.epsilon is not None:
        budget = f"within epsilon {privacy.epsilon:g} and delta {privacy.delta:g} in all"
        yield "private", f"{users['private'] or 'nobody without review'}, {budget}"
    if privacy.secure_sum:
        yield "answers", f"only in masked sums over at least {privacy.secure_sum} sites"
    yield "sees errors", users["errors"] or "only those who may stream"
    yield "sandbox", describe(sandbox)


def dataset_line(name: str, survey: Survey) -> str:
    return f"{name}: {survey.length:,} samples of {format_structure(survey.structure)}"
