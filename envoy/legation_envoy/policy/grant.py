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
        for key in subject.keys:
            self.keys.check(subject.user, key)
        decision = holding(subject, self._decided(), datetime.now(UTC))
        if decision and not decision.approved:
            raise AccessDenied(
                f"The site's operator rejected the experiment. Reason: {decision.reason or 'none given'}"
            )
        if self.access.may_run(subject.user):
            return Permit("access.run")
        if not decision:
            return None
        # The review of 0.1.0, whose jobs have no keys, said that the code could read every dataset.
        return Permit(decision.by, bool(subject.keys), decision.rounds)

    def _decided(self) -> list[Decision]:
        if (revision := self._approvals.revision()) != self._revision:
            decisions = self._approvals.decided().values()
            self._decisions = [decision for decision in decisions if decision.user == self.subject.user]
            self._revision = revision
        return self._decisions

    def may_read_errors(self) -> bool:
        return self.access.may_read_errors(self.subject.user)
