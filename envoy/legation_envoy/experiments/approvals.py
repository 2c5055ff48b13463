"""The operator's decisions. They are files, so the commands and a running envoy need no other link."""

import getpass
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from legation_shared.audit import Audit
from legation_shared.encoding import decode, encode
from legation_shared.errors import InvalidArgument, NotFound
from legation_shared.experiments.messages import Job
from legation_shared.experiments.parsing import parse_job
from legation_shared.files import read_record, replacing, sync_folder, write_record

Decision = dict[str, Any]


class Approvals:
    def __init__(self, folder: Path) -> None:
        self._decisions, self.requests, self._audit = folder / "decisions", folder / "requests", Audit(folder)

    def decision(self, *digests: str) -> Decision | None:
        """The first decision on record for these digests."""
        for digest in digests:
            if (path := self._decisions / f"{digest}.json").exists():
                return read_record(path)
        return None

    def show(self, experiment: str, job: Job) -> None:
        with replacing(self.requests / experiment) as file:
            file.writelines(encode(vars(job)))

    def _jobs(self) -> dict[str, Job]:
        jobs = {}
        for path in sorted(self.requests.glob("[0-9a-f]*")):
            with suppress(FileNotFoundError):
                job = parse_job(decode(path.read_bytes()))
                jobs[job.digest()] = job
        return jobs

    def waiting(self) -> dict[str, Job]:
        jobs = self._jobs().items()
        return {digest: job for digest, job in jobs if not self.decision(digest, job.digest(any_params=True))}

    def decided(self) -> dict[str, Decision]:
        return {path.stem: read_record(path) for path in sorted(self._decisions.glob("*.json"))}

    def decide(self, wanted: str, approved: bool, any_params: bool = False, reason: str = "") -> Decision:
        jobs, decided = self._jobs(), self.decided()
        digest = _complete(wanted, [*jobs, *decided])
        if job := jobs.get(digest):
            about = {"user": job.user, "experiment": job.name, "source_digest": job.digest(any_params=True)}
        else:
            about = {key: decided[digest][key] for key in ("user", "experiment", "source_digest")}
        scope = about["source_digest"] if any_params else digest
        decision = about | {"approved": approved, "by": getpass.getuser(), "reason": reason}
        decision["any_params"] = scope == about["source_digest"]
        self._audit.record("approved" if approved else "rejected", digest=scope, **decision)
        write_record(self._decisions / f"{scope}.json", decision)
        if scope != digest:
            (self._decisions / f"{digest}.json").unlink(missing_ok=True)
        return decision

    def withdraw(self, wanted: str) -> None:
        """Takes back a decision, together with any approval of the same source for any params."""
        decided = self.decided()
        sources = {digest: job.digest(any_params=True) for digest, job in self._jobs().items()}
        sources |= {digest: decision["source_digest"] for digest, decision in decided.items()}
        digest = _complete(wanted, list(sources))
        if not (covering := {digest, sources[digest]} & decided.keys()):
            raise NotFound(f"Nothing has been decided about {digest}.")
        for found in covering:
            self._audit.record("withdrawn", digest=found, by=getpass.getuser())
            (self._decisions / f"{found}.json").unlink()
        sync_folder(self._decisions)


def _complete(wanted: str, known: list[str]) -> str:
    # With fewer digits, someone could make other code with the same start while the operator reads.
    if not re.fullmatch(r"[0-9a-f]{32,64}", wanted := wanted.strip().lower()):
        raise InvalidArgument(f"{wanted!r} is not a digest. Copy at least 32 digits from `legation envoy review`.")
    if not (found := [digest for digest in known if digest.startswith(wanted)]):
        raise NotFound(f"No experiment here has the digest {wanted}. See `legation envoy review`.")
    return found[0]
