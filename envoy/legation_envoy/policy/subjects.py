"""What a decision is about, taken from a proposal whose signatures have been checked."""

from dataclasses import dataclass

from legation_protos.v1.exchange_pb2 import Terms
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import digest_of
from legation_shared.experiments.proposals import Proposal
from legation_shared.experiments.signatures import verified


@dataclass(frozen=True)
class Subject:
    user: str
    experiment: str
    digest: str
    """What the operator names. It covers all that an approval is held to, so nothing can be swapped during review."""
    code: tuple[str, ...]
    """The job's digests: as shown, and with large params whole."""
    source_digest: str
    """The same for any params."""
    revocations: int
    keys: tuple[str, ...] = ()
    """Those that signed, the job's first. A job of 0.1.0 has none."""
    purpose: str | None = None
    layout: str | None = None
    rounds: int | None = None
    """None for any number of calls. These three are also None where an old record does not have them."""
    roster: tuple[tuple[str, str], ...] = ()
    """The sites of its masked sums, with their keys."""
    is_private: bool = False

    @staticmethod
    def of(proposal: Proposal) -> "Subject":
        job = proposal.job
        terms, signers = _signed_terms(proposal)
        keys = signers if terms.job else ()
        job_digest = job.digest()
        layout = proposal.model.layout or None
        rounds = None if "call" in job.functions else proposal.rounds
        return Subject(
            user=job.user,
            experiment=job.name,
            digest=digest_of([job_digest, keys[0], job.purpose, layout, rounds]) if keys else job_digest,
            code=(job_digest, proposal.whole_digest),
            source_digest=job.digest(any_params=True),
            revocations=proposal.revocations,
            keys=keys,
            purpose=job.purpose,
            layout=layout,
            rounds=rounds,
            roster=tuple(job.roster.items()),
            is_private=bool(job.private),
        )


def _signed_terms(proposal: Proposal) -> tuple[Terms, tuple[str, ...]]:
    """The terms as they stand after every signature, and the keys that signed."""
    terms = Terms()
    keys: list[str] = []
    for signed in proposal.signatures:
        later, key = verified(Terms, signed)
        if later.call or (keys and (later.job or later.experiment != terms.experiment)):
            raise InvalidArgument("Its signatures do not belong together.")
        if later.sites:
            terms.ClearField("sites")
        terms.MergeFrom(later)
        keys.append(key)
    return terms, tuple(dict.fromkeys(keys))


def check_signed(proposal: Proposal, experiment: str, site: str) -> None:
    """Refuses a proposal that says anything else than its user signed."""
    terms, _ = _signed_terms(proposal)
    differs = {
        "id": terms.experiment != experiment,
        "job": terms.job != proposal.job_checksum(),
        "rounds": terms.rounds != proposal.rounds,
        "sites": list(terms.sites) != proposal.sites or site not in terms.sites,
        "roster": bool(proposal.job.roster) and sorted(proposal.job.roster) != proposal.sites,
    }
    if parts := [part for part in differs if differs[part]]:
        raise InvalidArgument(f"What came is not what the user signed: it differs in its {' and '.join(parts)}.")
