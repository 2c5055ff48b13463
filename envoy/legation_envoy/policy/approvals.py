"""The operator's decisions. They are files, so the commands and a running envoy need no other link.

An index lists them, so that a rejection cannot go missing unnoticed.
"""

import fcntl
import getpass
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from legation_envoy.policy.requests import Requests
from legation_shared.audit import Audit
from legation_shared.errors import ConfigError, Damaged, InvalidArgument, NotFound
from legation_shared.experiments.proposals import Proposal
from legation_shared.files import owner_only, private_folder, read_record, sync_folder, write_record

Decision = dict[str, Any]


class Subject(NamedTuple):
    """What a decision is about."""

    user: str
    experiment: str
    digest: str
    whole_digest: str
    source_digest: str
    """The digest under which an approval for any params is kept."""
    revocations: int

    @staticmethod
    def of(proposal: Proposal) -> "Subject":
        job = proposal.job
        digests = job.digest(), proposal.whole_digest, job.digest(any_params=True)
        return Subject(job.user, job.name, *digests, proposal.revocations)


class Approvals:
    def __init__(self, folder: Path) -> None:
        self._folder, self._index = folder / "decisions", folder / "decisions/index"
        self.requests, self._audit = Requests(folder), Audit(folder)

    def decision(self, subject: Subject) -> Decision | None:
        """The decision that holds for it. An approval holds only for the holder of the name that it was given to."""
        listed = self._listed()
        for digest in dict.fromkeys([subject.digest, subject.whole_digest, subject.source_digest]):
            decision = self._read(digest, listed)
            if decision and (not decision["approved"] or decision["revocations"] == subject.revocations):
                return decision
        return None

    def decided(self) -> dict[str, Decision]:
        listed = self._listed()
        found = {digest: self._read(digest, listed) for digest in self._digests()}
        return {digest: decision for digest, decision in found.items() if decision}

    def check(self) -> None:
        """Raises if a decision is damaged or missing, and makes the index if there is none."""
        if self.decided() and not self._index.exists():
            with self._changing():
                self._write_index(self._digests())

    def decide(self, wanted: str, approved: bool, any_params: bool = False, reason: str = "") -> Decision:
        """A rejection also ends an approval of the same source for any params."""
        with self._changing():
            subject, decided = self._find(wanted), self.decided()
            scope = subject.source_digest if any_params else subject.digest
            decision = {
                "user": subject.user,
                "experiment": subject.experiment,
                "source_digest": subject.source_digest,
                "approved": approved,
                "by": getpass.getuser(),
                "reason": reason,
                "any_params": scope == subject.source_digest,
            }
            self._audit.record("approved" if approved else "rejected", digest=scope, **decision)
            known_as = sorted({subject.digest, *decided.get(scope, {}).get("known_as", ())})
            write_record(self._path(scope), decision | {"revocations": subject.revocations, "known_as": known_as})
            self._write_index(self._digests())
            replaced = {subject.digest, subject.whole_digest}
            if not approved:
                replaced |= {digest for digest in _covering(subject, decided) if decided[digest]["approved"]}
            self._remove(replaced - {scope})
            return decision

    def withdraw(self, wanted: str) -> None:
        """Takes back a decision, together with any approval of the same source for any params."""
        with self._changing():
            try:
                covering = _covering(self._find(wanted), self.decided())
            except Damaged:
                covering = {_complete(wanted, self._digests())}
            if not covering:
                raise NotFound(f"Nothing has been decided about {wanted}.")
            for digest in covering:
                self._audit.record("withdrawn", digest=digest, by=getpass.getuser())
            self._remove(covering)

    def end_revoked(self, revocations: Mapping[str, int]) -> None:
        """Removes the approvals of the users who have been revoked since."""
        with self._changing():
            for digest, decision in self.decided().items():
                if decision["approved"] and decision["revocations"] < revocations.get(decision["user"], 0):
                    self._audit.record("withdrawn", digest=digest, by="the revocation of the user")
                    self._remove({digest})

    def _find(self, wanted: str) -> Subject:
        """The request, or else the earlier decision, with that digest."""
        subjects = {}
        for digest, decision in self.decided().items():
            about = decision["user"], decision["experiment"]
            for name in (digest, *decision["known_as"]):
                subjects[name] = Subject(*about, name, name, decision["source_digest"], decision["revocations"])
        for request in self.requests.read():
            if isinstance(request, Proposal):
                subjects[request.job.digest()] = Subject.of(request)
        return subjects[_complete(wanted, list(subjects))]

    def _path(self, digest: str) -> Path:
        return self._folder / f"{digest}.json"

    def _listed(self) -> list[str]:
        return list(read_record(self._index)["digests"]) if self._index.exists() else []

    def _digests(self) -> list[str]:
        return sorted({*self._listed(), *(path.stem for path in self._folder.glob(f"{'[0-9a-f]' * 64}.json"))})

    def _read(self, digest: str, listed: list[str]) -> Decision | None:
        path, remedy = self._path(digest), f"Or take the decision back: legation envoy withdraw {digest}"
        if not path.exists():
            if digest in listed and digest in self._listed():  # it may have been withdrawn just now
                raise Damaged(f"{path} is missing. Restore it from a backup. {remedy}")
            return None
        try:
            return {"revocations": 0, "known_as": []} | read_record(path)  # version 1 has neither
        except Damaged as error:
            raise Damaged(f"{error} {remedy}") from None
        except ConfigError:
            if path.exists():
                raise
            return None

    def _remove(self, digests: set[str]) -> None:
        self._write_index([digest for digest in self._digests() if digest not in digests])
        for digest in digests:
            self._path(digest).unlink(missing_ok=True)
        sync_folder(self._folder)

    def _write_index(self, digests: list[str]) -> None:
        write_record(self._index, {"digests": digests})

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with open(private_folder(self._folder) / "lock", "w", opener=owner_only) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _covering(subject: Subject, decided: dict[str, Decision]) -> set[str]:
    """The decisions that let a subject run or stop it. For a source, that is all decisions about it."""
    if subject.digest == subject.source_digest:
        return {digest for digest in decided if decided[digest]["source_digest"] == subject.source_digest}
    return {subject.digest, subject.whole_digest, subject.source_digest} & decided.keys()


def _complete(wanted: str, known: list[str]) -> str:
    # With fewer digits, someone could make other code with the same start while the operator reads.
    if not re.fullmatch(r"[0-9a-f]{32,64}", wanted := wanted.strip().lower()):
        raise InvalidArgument(f"{wanted!r} is not a digest. Copy at least 32 digits from `legation envoy review`.")
    if not (found := [digest for digest in known if digest.startswith(wanted)]):
        raise NotFound(
            f"No experiment here has the digest {wanted}. See `legation envoy review`, or `review --decided`."
        )
    return found[0]
