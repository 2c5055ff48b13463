"""The operator's decisions. They are files, so the commands and a running envoy need no other link.

An index lists them, so that a rejection cannot go missing unnoticed.
"""

import getpass
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from legation_envoy.policy.decisions import Decision, Widening
from legation_envoy.policy.keys import Keys
from legation_envoy.policy.requests import Requests, Sources
from legation_envoy.policy.subjects import Subject
from legation_shared.audit import Audit
from legation_shared.errors import ConfigError, Damaged, InvalidArgument, NotFound
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.proposals import Proposal
from legation_shared.files import read_record, revision, taking_turns, write_record


class Approvals:
    def __init__(self, folder: Path) -> None:
        self._folder, self._index = folder / "decisions", folder / "decisions/index"
        self.requests, self.sources, self.keys = Requests(folder), Sources(folder), Keys(folder)
        self._audit = Audit(folder)

    def revision(self) -> object:
        """Changes with every decision."""
        return revision(self._index)

    def decided(self) -> dict[str, Decision]:
        listed = self._listed()
        found = {digest: self._read(digest, listed) for digest in self._digests()}
        return {digest: decision for digest, decision in found.items() if decision}

    def check(self) -> None:
        """Raises if a decision is damaged or missing, and makes the index if there is none."""
        if self.decided() and not self._index.exists():
            with self._changing():
                self._write_index(self._digests())

    def approve(self, wanted: str, widening: Widening, by: str, note: str = "") -> Decision:
        """Approves a request, and pins the key that signed it and those of the sites in its masked sums."""
        with self._changing():
            subject, proposal = self._find(wanted)
            if widening.rounds is not None and widening.rounds < (subject.rounds or 0):
                raise InvalidArgument(
                    f"It asks for {subject.rounds:,} rounds, so an approval for {widening.rounds:,} would not let it "
                    "start. Reject it, and give the most that you allow as the reason."
                )
            if subject.keys:
                self.keys.pin(subject.user, subject.keys[0])
            for site, key in subject.roster:
                self.keys.pin(site, key, is_user=False)
            decision = replace(
                _undecided(subject, by),
                approved=True,
                any_params=widening.any_params or subject.digest == subject.source_digest,
                layout=None if widening.any_model else subject.layout,
                rounds=subject.rounds if widening.rounds is None else widening.rounds,
                expires=widening.expires.isoformat() if widening.expires else None,
                note=note,
                is_for_calls=proposal is not None and "call" in proposal.job.functions,
            )
            self._store(decision, subject, proposal)
            rejections = [d.digest for d in self.decided().values() if not d.approved and d.is_about(subject)]
            self._take_back(rejections, decision.by)
            return decision

    def reject(self, wanted: str, reason: str, by: str, note: str = "") -> Decision:
        """Rejects a request. That ends the approvals that would let it run, and its source's for any params."""
        with self._changing():
            subject, proposal = self._find(wanted)
            decision = replace(_undecided(subject, by), reason=reason, note=note)
            self._store(decision, subject, proposal)
            approvals = [d.digest for d in _bearing_on(subject, self.decided().values()) if d.approved]
            self._take_back(approvals, decision.by)
            return decision

    def withdraw(self, wanted: str, by: str) -> int:
        """Takes back a decision, and the approvals that `reject` would end. Returns how many that makes."""
        with self._changing():
            try:
                subject, _ = self._find(wanted)
                digests = [decision.digest for decision in _bearing_on(subject, self.decided().values())]
            except Damaged:
                digests = [_complete(wanted, self._digests())]
            if not digests:
                raise NotFound(f"Nothing has been decided about {wanted}.")
            self._take_back(digests, by)
            return len(digests)

    def end_revoked(self, revocations: Mapping[str, int]) -> None:
        """Removes the approvals of the users who have been revoked since."""
        with self._changing():
            ended = [
                d.digest for d in self.decided().values() if d.approved and d.revocations < revocations.get(d.user, 0)
            ]
            self._take_back(ended, "the revocation of the user")

    def _store(self, decision: Decision, subject: Subject, proposal: Proposal | None) -> None:
        if proposal:
            self.sources.add(decision.digest, proposal)
        facts = asdict(decision)
        del facts["time"]
        event = "approved" if decision.approved else "rejected"
        self._audit.record(event, **facts, keys=subject.keys, account=getpass.getuser())
        write_record(self._path(decision.digest), asdict(decision))
        self._write_index(self._digests())

    def _take_back(self, digests: list[str], by: str) -> None:
        for digest in digests:
            self._audit.record("withdrawn", **self._about(digest), digest=digest, by=by)
        if digests:
            self._write_index([digest for digest in self._digests() if digest not in digests])
            for digest in digests:
                self._path(digest).unlink(missing_ok=True)
            # Again, for a new revision: an envoy that read the decisions just now still found their files.
            self._write_index(self._digests())

    def _about(self, digest: str) -> dict[str, str]:
        """The user and the experiment of a decision, unless it is damaged."""
        with suppress(Damaged):
            if decision := self._read(digest, []):
                return {"user": decision.user, "experiment": decision.experiment}
        return {}

    def _find(self, wanted: str) -> tuple[Subject, Proposal | None]:
        """The request with that digest, under way or decided earlier. Version 1 kept no source."""
        wanted = _plain(wanted)
        decided = self.decided()
        for request in self.requests.read():
            if isinstance(request, Proposal) and (subject := Subject.of(request)).digest.startswith(wanted):
                return subject, request
        digest = _complete(wanted, [*decided, *self.sources.digests()])
        if proposal := self.sources.get(digest):
            return Subject.of(proposal), proposal
        old = decided[digest]
        return Subject(old.user, old.experiment, digest, (digest,), old.source_digest, old.revocations), None

    def _path(self, digest: str) -> Path:
        return self._folder / f"{digest}.json"

    def _listed(self) -> list[str]:
        return list(read_record(self._index)["digests"]) if self._index.exists() else []

    def _digests(self) -> list[str]:
        return sorted({*self._listed(), *(path.stem for path in self._folder.glob(f"{'[0-9a-f]' * 64}.json"))})

    def _read(self, digest: str, listed: list[str]) -> Decision | None:
        path = self._path(digest)
        remedy = f"Or take the decision back: legation envoy withdraw {digest}"
        if not path.exists():
            if digest in listed and digest in self._listed():  # it may have been withdrawn just now
                raise Damaged(f"{path} is missing. Restore it from a backup. {remedy}")
            return None
        try:
            return parse(Decision, read_record(path) | {"digest": digest})
        except Damaged as error:
            raise Damaged(f"{error} {remedy}") from None
        except ConfigError:
            if path.exists():
                raise
            return None

    def _write_index(self, digests: list[str]) -> None:
        write_record(self._index, {"digests": digests})

    def _changing(self) -> AbstractContextManager[None]:
        return taking_turns(self._folder / "lock")


def holding(subject: Subject, decisions: Iterable[Decision], now: datetime) -> Decision | None:
    """The decision that holds for a subject: its rejection, or else the approval that lets it run longest."""
    relevant = [d for d in decisions if d.allows(subject, now) or (not d.approved and d.is_about(subject))]
    return max(relevant, key=lambda d: (not d.approved, d.rounds is None, d.rounds or 0), default=None)


def _bearing_on(subject: Subject, decisions: Iterable[Decision]) -> list[Decision]:
    now = datetime.now(UTC)
    return [
        decision
        for decision in decisions
        if decision.is_about(subject)
        or decision.allows(subject, now)
        or (decision.any_params and decision.is_for_the_code_of(subject))
    ]


def _undecided(subject: Subject, by: str) -> Decision:
    return Decision(
        digest=subject.digest,
        user=subject.user,
        experiment=subject.experiment,
        source_digest=subject.source_digest,
        approved=False,
        by=by,
        reason="",
        any_params=False,
        code=subject.code[0],
        revocations=subject.revocations,
        purpose=subject.purpose,
        time=datetime.now(UTC).isoformat(),
    )


def _plain(wanted: str) -> str:
    # With fewer digits, someone could make other code with the same start while the operator reads.
    if not re.fullmatch(r"[0-9a-f]{32,64}", wanted := wanted.strip().lower()):
        raise InvalidArgument(f"{wanted!r} is not a digest. Copy at least 32 digits from `legation envoy review`.")
    return wanted


def _complete(wanted: str, known: list[str]) -> str:
    """The whole digest that starts as `wanted` does."""
    if not (found := [digest for digest in known if digest.startswith(_plain(wanted))]):
        raise NotFound(
            f"No experiment here has the digest {wanted}. See `legation envoy review`, or `review --decided`."
        )
    return found[0]
