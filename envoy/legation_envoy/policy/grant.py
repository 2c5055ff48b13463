"""What one experiment may do at the site just now."""

from datetime import UTC, datetime
from typing import NamedTuple

from legation_envoy.policy.access import AccessPolicy
from legation_envoy.policy.approvals import Approvals, holding
from legation_envoy.policy.decisions import Decision
from legation_envoy.policy.keys import Keys
from legation_envoy.policy.subjects import Subject
from legation_shared.errors import AccessDenied

_MOST_COMMANDS = 20  # in one message


class Permit(NamedTuple):
    by: str
    is_bounded: bool = False
    """Whether the code is held to the datasets and the bytes that review showed."""
    last_round: int | None = None


class Grant:
    def __init__(self, subject: Subject, access: AccessPolicy, keys: Keys, approvals: Approvals) -> None:
        self.subject, self.access, self.keys, self._approvals = subject, access, keys, approvals
        self._decisions: list[Decision] = []
        self._revision: object = ()

    def permit(self) -> Permit | None:
        """None while it waits for a decision. Raises AccessDenied if it has been rejected, or its key is refused."""
        subject = self.subject
        self.check()
        decision = holding(subject, self._decided(), datetime.now(UTC))
        if decision and not decision.approved:
            raise AccessDenied(
                f"The site's operator rejected the experiment. Reason: {decision.reason or 'none given'}"
            )
        if unreviewed := self.unreviewed():
            return unreviewed
        if not decision:
            return None
        # The review of 0.1.0, whose jobs have no keys, said that the code could read every dataset.
        return Permit(decision.by, bool(subject.keys), decision.rounds)

    def unreviewed(self) -> Permit | None:
        """What the config lets it do without a decision."""
        if self.access.may_run(self.subject.user):
            return Permit("access.run")
        if self.subject.is_private and self.access.may_train_privately(self.subject.user):
            return Permit("access.private", is_bounded=True)
        return None

    def check(self) -> None:
        """Raises AccessDenied for what no approval could allow."""
        subject = self.subject
        for key in subject.keys:
            self.keys.check(subject.user, key)
        remedy = "Pass secure=True, with that many sites. fed.run and fed.open cannot be masked."
        check_masking(self.keys, self.access, dict(subject.roster), remedy)

    def pin_keys(self, site: str) -> None:
        """Pins the keys of a job that may run. Sites can be invented, so only pinned ones count for secure_sum."""
        subject = self.subject
        for key in subject.keys:
            self.keys.pin(subject.user, key)
        strangers = pin_peers(self.keys, self.access, site, dict(subject.roster))
        if len(subject.roster) - len(strangers) < (fewest := self.access.privacy.secure_sum or 0):
            raise AccessDenied(
                f"Its privacy.secure_sum needs {fewest} sites whose keys it has pinned, itself included. "
                f"{trust_commands(site, strangers)}"
            )

    def _decided(self) -> list[Decision]:
        if (revision := self._approvals.revision()) != self._revision:
            decisions = self._approvals.decided().values()
            self._decisions = [decision for decision in decisions if decision.user == self.subject.user]
            self._revision = revision
        return self._decisions

    def may_read_errors(self) -> bool:
        # Text is neither masked nor noised, so where either is promised, access.errors is not enough.
        if self.access.privacy.secure_sum or self.subject.is_private:
            return self.access.may_stream(self.subject.user)
        return self.access.may_read_errors(self.subject.user)


def check_masking(keys: Keys, access: AccessPolicy, roster: dict[str, str], remedy: str) -> None:
    """Refuses a roster with a key that is not that site's, or with fewer sites than secure_sum asks for."""
    for name, key in roster.items():
        keys.check(name, key)
    if len(roster) < (fewest := access.privacy.secure_sum or 0):
        found = f"has {len(roster)}" if roster else "is not masked"
        raise AccessDenied(
            f"Its privacy.secure_sum lets answers leave only in a masked sum over at least {fewest} sites, and "
            f"this one {found}. {remedy}"
        )


def pin_peers(keys: Keys, access: AccessPolicy, site: str, roster: dict[str, str]) -> dict[str, str]:
    """Returns the other sites of a roster whose keys are not pinned.

    A site that knows no other site yet takes the first roster as it comes, as it does a user's first key.
    """
    peers = {name: key for name, key in roster.items() if name != site}
    known = keys.known()
    known_peers = known.pins.keys() - {site, *known.users, *access.named_users()}
    if access.is_owned or not known_peers:
        for name, key in peers.items():
            keys.pin(name, key, is_user=False)
    return {name: key for name, key in peers.items() if not keys.is_pinned(name, key)}


def trust_commands(site: str, strangers: dict[str, str]) -> str:
    commands = "".join(
        f"\n  legation envoy trust -n {site} {name} {strangers[name]}" for name in list(strangers)[:_MOST_COMMANDS]
    )
    return f"Its operator can compare these with what `legation whoami` prints at those sites, and run:{commands}"
