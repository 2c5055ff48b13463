"""A running envoy reads the decisions while a command changes them."""

from types import SimpleNamespace

from exchanges import job_with

from legation_envoy.config import Privacy
from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.decisions import Widening
from legation_envoy.policy.grant import Grant
from legation_envoy.policy.subjects import Subject
from legation_shared.experiments.proposals import Proposal


def test_a_withdrawal_holds_even_if_the_envoy_looks_halfway_through(tmp_path):
    approvals, proposal = Approvals(tmp_path), Proposal.of(job_with())
    subject, access = Subject.of(proposal), SimpleNamespace(may_run=lambda user: False, privacy=Privacy())
    grant = Grant(subject, access, approvals.keys, Approvals(tmp_path))
    approvals.requests.add("0" * 32, proposal)
    approvals.approve(subject.digest, Widening(), "Officer")
    assert grant.permit()

    write_index = approvals._write_index
    approvals._write_index = lambda digests: (write_index(digests), grant.permit())
    approvals.withdraw(subject.digest, "Officer")
    assert not grant.permit()
