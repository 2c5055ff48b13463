"""Signed terms, as a site folds and checks them."""

from datetime import UTC, datetime, timedelta

import pytest
from exchanges import job_with
from hypothesis import given
from hypothesis import strategies as st

from legation_envoy.policy.decisions import parse_expiry
from legation_envoy.policy.subjects import check_signed
from legation_protos.v1.exchange_pb2 import Signed, Terms
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.proposals import Proposal
from legation_shared.experiments.signatures import sign, still_needed, verified
from legation_shared.identity.certificates import new_key

KEY, JOB = new_key(), job_with(tensors=[("w", "float32", (2,), True)], files={"a.py": "pass"})
FIRST = sign(KEY, Terms(experiment="e", job=Proposal.of(JOB).job_checksum(), rounds=1, sites=["a"]))


def test_the_checksum_that_stored_signatures_hold_stays_the_same():
    assert Proposal.of(JOB).job_checksum() == "9669e92216ad8a457c26b830f6e3c690759e57f664722d089ea28ba79a3206a5"


@given(st.lists(st.tuples(st.none() | st.integers(0, 9), st.sampled_from([[], ["a"], ["a", "b"]])), max_size=6))
def test_the_latest_rounds_and_sites_hold_however_often_it_is_resumed(resumes):
    signatures, rounds, sites = [FIRST], 1, ["a"]
    for new_rounds, new_sites in resumes:
        signatures = still_needed([*signatures, sign(KEY, Terms(experiment="e", rounds=new_rounds, sites=new_sites))])
        rounds, sites = rounds if new_rounds is None else new_rounds, new_sites or sites
    assert len(signatures) <= 3
    check_signed(Proposal.of(JOB, rounds=rounds, sites=sites, signatures=signatures), "e", "a")
    for wrong in (("e", "c", rounds), ("f", "a", rounds), ("e", "a", rounds + 1)):
        with pytest.raises(InvalidArgument, match="not what the user signed"):
            check_signed(Proposal.of(JOB, rounds=wrong[2], sites=sites, signatures=signatures), *wrong[:2])


def test_terms_of_another_experiment_or_of_a_call_do_not_widen_it():
    for terms in (Terms(experiment="f", rounds=9), Terms(experiment="e", rounds=9, call=1)):
        with pytest.raises(InvalidArgument, match="do not belong together"):
            check_signed(Proposal.of(JOB, rounds=9, sites=["a"], signatures=[FIRST, sign(KEY, terms)]), "e", "a")


@given(st.sampled_from(["content", "signature"]), st.integers(0, 69), st.integers(0, 7))
def test_any_changed_bit_is_refused(field, at, bit):
    data = bytearray(getattr(FIRST, field))
    data[at % len(data)] ^= 1 << bit
    forged = Signed.FromString(FIRST.SerializeToString())
    setattr(forged, field, bytes(data))
    with pytest.raises(InvalidArgument):
        verified(Terms, forged)


def test_expiry():
    now = datetime(2027, 1, 2, tzinfo=UTC)
    assert parse_expiry("30d", now) == parse_expiry(" 30 Days", now) == now + timedelta(days=30)
    assert parse_expiry("2027-06-30", now) == datetime(2027, 7, 1).astimezone()
    assert parse_expiry("2027-06-30T17:00+02:00", now) == datetime(2027, 6, 30, 15, tzinfo=UTC)
    for text in ("01/02/2027", "2026-12-30", "0d", "6 months", "9" * 30 + "d", ""):
        with pytest.raises(InvalidArgument):
            parse_expiry(text, now)
