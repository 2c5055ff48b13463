"""The privacy ledger, and the one answer that each step has."""

import json
from contextlib import suppress
from decimal import Decimal

import pytest
from exchanges import job_with
from hypothesis import given
from hypothesis import strategies as st

from legation_envoy.config import Privacy
from legation_envoy.policy.ledger import Charge, Ledger
from legation_envoy.policy.private_exit import PrivateExit
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.errors import AccessDenied, Damaged, InvalidArgument
from legation_shared.experiments.blobs import MemoryBlob

BUDGET = Privacy(epsilon=1.2, delta=1e-5)


def charge(experiment, epsilon, collection="c", data="rows", delta=1e-7):
    return Charge(str(experiment), "job", collection, [data], epsilon, delta)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=10))
def test_no_order_of_payments_and_restarts_passes_the_budget_or_pays_twice(tmp_path_factory, payments):
    ledger, paid = Ledger(folder := tmp_path_factory.mktemp("site")), set()
    for number, restarts in payments:
        ledger = Ledger(folder) if restarts else ledger
        with suppress(AccessDenied):
            ledger.pay(charge(number, (number + 1) / 10), BUDGET)
        if sum(paid | {number + 1}) <= 12:
            paid.add(number + 1)
        assert ledger.left(BUDGET, "c", []).epsilon == Decimal(12 - sum(paid)) / 10


def test_it_follows_the_name_and_the_data_and_counts_what_is_held(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.pay(charge(1, 1), BUDGET)
    for other in (charge(2, 1, collection="renamed"), charge(2, 1, data="more rows"), charge(2, 0.1, delta=1e-5)):
        with pytest.raises(AccessDenied, match="has epsilon 0.2 and delta 9.9e-06 left"):
            ledger.pay(other, BUDGET)
    with ledger.holding(charge(3, 1, "notes", "words"), BUDGET), pytest.raises(AccessDenied):
        ledger.pay(charge(4, 1, "notes", "words"), BUDGET)
    ledger.pay(charge(4, 1, "notes", "words"), BUDGET)
    (tmp_path / "ledger.json").unlink()
    with pytest.raises(Damaged, match="ledger.json is missing"):
        Ledger(tmp_path)


def test_a_step_has_one_answer(tmp_path):
    settings = {"epsilon": 1, "delta": 1e-6, "rounds": 9, "steps": 1, "batch_size": 1, "lr": 1, "clip": 1}
    settings |= {"trained": ["w"], "fields": [["float32", []]] * 2, "graphs": {"train": [["input", [0], {}]]}}

    def answer(number, weights, computed):
        """As an envoy that has just started."""
        way_out = PrivateExit(job_with(private=json.dumps(settings)), charge(1, 1), Ledger(tmp_path), tmp_path, list)
        task, given_weights = pb.Task(operation="train", round=number), MemoryBlob.of(weights)
        return way_out.recall(task, given_weights, BUDGET) or way_out.keep(task, given_weights, pb.Answer(), [computed])

    assert answer(1, b"w0", b"first").endswith(b"first") and answer(1, b"w0", b"second").endswith(b"first")
    with pytest.raises(InvalidArgument, match="for other weights"):
        answer(1, b"other", b"second")
    for number in (2, 3, 4):
        answer(number, b"w", b"later")
    assert answer(2, b"w", b"again").endswith(b"later")
    for number, said in ((1, "no longer kept"), (10, "rounds 1 to 9"), (0, "rounds 1 to 9")):
        with pytest.raises(InvalidArgument, match=said):
            answer(number, b"w0", b"again")
    assert Ledger(tmp_path).left(BUDGET, "c", []).epsilon == Decimal("0.2")
