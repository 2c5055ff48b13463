"""What the operator is shown of a request."""

import difflib
import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from legation_envoy.policy import allowance
from legation_envoy.policy.approvals import Approvals, holding
from legation_envoy.policy.decisions import Decision
from legation_envoy.policy.subjects import Subject
from legation_envoy.sandbox.confinement import recorded
from legation_shared.errors import Damaged
from legation_shared.experiments.job import Job
from legation_shared.experiments.private import parse_private
from legation_shared.experiments.proposals import Proposal

_DIFFED_LINES = 5000  # a diff takes quadratic time at worst


class Review:
    """The site's requests and decisions, as they stand when it is made."""

    def __init__(self, folder: Path) -> None:
        self.site, self.approvals = folder.name, Approvals(folder)
        self.decided = self.approvals.decided()
        self._sandboxes = recorded(folder)["collections"]
        self.now = datetime.now(UTC)

    def requests(self, digest: str = "") -> Iterator[tuple[Subject, Proposal] | Damaged]:
        """Yields those that wait or, given the start of a digest, those that have it, also long after a decision.

        Experiments that differ only in name or sites have one digest, and so one decision.
        """
        kept = (own for own in self.approvals.sources.digests() if own.startswith(digest)) if digest else ()
        seen = set()
        for request in itertools.chain(self.approvals.requests.read(), map(self.approvals.sources.get, kept)):
            if isinstance(request, Damaged):
                yield request
            elif request:
                subject = Subject.of(request)
                if (subject.digest, subject.experiment) in seen:
                    continue
                seen.add((subject.digest, subject.experiment))
                is_wanted = subject.digest.startswith(digest) if digest else self.is_waiting(subject)
                if is_wanted:
                    yield subject, request

    def is_waiting(self, subject: Subject) -> bool:
        is_refused = any(self.approvals.keys.awaits_trust(subject.user, key) for key in subject.keys)
        return not is_refused and not holding(subject, self.decided.values(), self.now)

    def facts(self, proposal: Proposal) -> Iterator[tuple[str, str]]:
        """Yields labels with their texts."""
        job, subject, model = proposal.job, Subject.of(proposal), proposal.model
        yield "experiment", job.name
        yield "purpose", job.purpose or "none given"
        yield "user", job.user
        yield "key", self._key(subject)
        yield "digest", subject.digest
        yield "collection", job.collection
        yield "datasets", ", ".join(f'"{name}"' for name in job.all_datasets) if subject.keys else "all"
        if job.private:
            yield "private", parse_private(job.private).in_words()
        else:
            for operation, function in job.functions.items():
                yield operation, f'{function}(), with the dataset "{job.datasets[operation]}" as site.data'
        yield "rounds", "any number" if subject.rounds is None else f"{subject.rounds:,}"
        yield "other sites", ", ".join(site for site in proposal.sites if site != self.site) or "none named"
        for site, key in subject.roster:
            if site != self.site:
                yield "site's key", f"{site} {self._pin_of(site, key)}"
        if model.tensors:
            yield "model", f"{model.tensors:,} tensor(s), with the layout {model.layout[:12]}"
        yield "may leave", allowance.in_words(proposal)
        yield "params", proposal.params_text()
        size = sum(file.size for file in job.attachments)
        yield "files", f"{len(job.attachments):,}, of {size:,} bytes, listed below" if job.attachments else "none"
        yield "sandbox", self._sandboxes.get(job.collection, "not known until the envoy has started")
        for earlier in self.decided.values():
            is_same_code = earlier.approved and earlier.is_for_the_code_of(subject)
            if is_same_code and (gaps := earlier.shortfalls(subject, self.now)):
                yield "earlier", f'This code was approved as "{earlier.experiment}", but {" and ".join(gaps)}.'

    def _key(self, subject: Subject) -> str:
        if not subject.keys:
            return "none, as it was submitted with 0.1.0"
        return self._pin_of(subject.user, subject.keys[0])

    def _pin_of(self, name: str, key: str) -> str:
        if self.approvals.keys.is_pinned(name, key):
            return f"{key} (pinned)"
        return f"{key} (NOT PINNED: approving pins it. Ask them what `legation whoami` prints.)"

    def last_approved(self, job: Job) -> tuple[Decision, Job] | None:
        """That user's latest approval that is on record with its source. One that was taken back is no baseline."""
        approvals = [decision for decision in self.decided.values() if decision.approved and decision.user == job.user]
        for decision in sorted(approvals, key=lambda decision: decision.time, reverse=True):
            try:
                if (kept := self.approvals.sources.get(decision.digest)) and not kept.job.private:
                    return decision, kept.job
            except Damaged:
                break
        return None

    def changes(self, job: Job) -> tuple[str, list[str]] | None:
        """A sentence on how the source compares with the last that was approved, and the lines of their diff."""
        if job.private or not (last := self.last_approved(job)):
            return None
        decision, before = last
        if max(sum(text.count("\n") for text in each.files.values()) for each in (job, before)) > _DIFFED_LINES:
            return None
        known = f'that of "{decision.experiment}", which {decision.by} approved on {decision.time[:10]}'
        if before.files == job.files:
            return f"The source is {known}.", []
        return f"The source differs from {known}:", list(_diff(before.files, job.files))

    def source(self, job: Job, whole: bool) -> list[str]:
        """The lines of the source or, unless `whole`, of how it differs from the last that was approved."""
        if job.private:
            return ["", operators(job)]
        if whole or not (changes := self.changes(job)):
            return _listing(job)
        sentence, diff = changes
        return ["", sentence, *diff]


def operators(job: Job) -> str:
    """What stands for the source of private training."""
    counts = Counter(node.operator for graph in parse_private(job.private).graphs.values() for node in graph)
    return "The model is data, made of: " + ", ".join(f"{count} {name}" for name, count in counts.items())


def attachments(job: Job) -> list[str]:
    if not job.attachments:
        return []
    lines = ["", "These come once you approve. Code that loads a pickle or a script among them runs what it holds."]
    return lines + [f"{file.sha256} {file.size:>15,} {PurePosixPath(file.name, file.path)}" for file in job.attachments]


def _lines(text: str) -> list[str]:
    return text.rstrip("\n").split("\n") if text else []


def _listing(job: Job) -> list[str]:
    """The source with line numbers, which keep code from passing for the lines around it."""
    lines = []
    for path, text in job.files.items():
        lines += ["", path, *(f"{number:4} | {line}" for number, line in enumerate(_lines(text), 1))]
    return lines


def _diff(before: dict[str, str], after: dict[str, str]) -> Iterator[str]:
    for path in after | before:
        old, new = _lines(before.get(path, "")), _lines(after.get(path, ""))
        yield from difflib.unified_diff(old, new, f"approved/{path}", path, n=5, lineterm="")
        if (path in before) != (path in after) and old == new:  # an empty module still takes the place of a package
            yield f"{'+++' if path in after else '---'} {path}, which is empty"
