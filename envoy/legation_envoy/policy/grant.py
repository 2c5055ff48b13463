"""What one experiment may do at the site just now."""

from datetime import UTC, datetime
from typing import NamedTuple

from legation_envoy.policy.access import AccessPolicy
from legation_envoy.policy.approvals import Approvals, holding
from legation_envoy.policy.decisions import Decision
from legation_envoy.policy.keys import Keys
from legation_envoy.policy.subjects import Subject
from legation_shared.errors import AccessDenied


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
        subject, fewest = self.subject, self.access.privacy.secure_sum
        for name, key in (*((subject.user, key) for key in subject.keys), *subject.roster):
            self.keys.check(name, key)
        if fewest and len(subject.roster) < fewest:
            found = f"has {len(subject.roster)}" if subject.roster else "is not masked"
            raise AccessDenied(
                f"Its privacy.secure_sum lets answers leave only in a masked sum over at least {fewest} sites, and "
                f"this one {found}. Use fed.submit(..., secure=True) with that many. A call cannot be masked."
            )

    def pin_keys(self, site: str) -> None:
        """For a job that may run. Whoever can invite can invent sites, so only pinned ones count for secure_sum.

        A site that knows no other site yet takes the first roster as it comes, as it does a user's first key.
        """
        subject, keys = self.subject, self.keys
        for key in subject.keys:
            keys.pin(subject.user, key)
        peers = {name: key for name, key in subject.roster if name != site}
        known = keys.known()
        if self.access.is_owned or not known.pins.keys() - {site, *known.users, *self.access.named_users()}:
            for name, key in peers.items():
                keys.pin(name, key, is_user=False)
        strangers = [name for name, key in peers.items() if not keys.is_pinned(name, key)]
        if len(subject.roster) - len(strangers) < (fewest := self.access.privacy.secure_sum or 0):
            commands = "".join(f"\n  legation envoy trust -n {site} {name} {peers[name]}" for name in strangers[:20])
            raise AccessDenied(
                f"Its privacy.secure_sum needs {fewest} sites whose keys it has pinned, itself included. Its operator "
                f"can compare these with what `legation whoami` prints at those sites, and run:{commands}"
            )

    def _decided(self) -> list[Decision]:
        if (revision := self._approvals.revision()) != self._revision:
            decisions = self._approvals.decided().values()
            self._decisions = [decision for decision in decisions if decision.user == self.subject.user]
            self._revision = revision
        return self._decisions

    def may_read_errors(self) -> bool:
        """Text is neither masked nor noised, so where either is promised, access.errors is not enough."""
        if self.access.privacy.secure_sum or self.subject.is_private:
            return self.access.may_stream(self.subject.user)
        return self.access.may_read_errors(self.subject.user)
