"""Masked sums from end to end, with the director's program and the sites' summands but no sockets."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from exchanges import job_with, play
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from legation_director.experiments.exchange import Answer, Ask, Quorum
from legation_director.experiments.programs.gathering import OpenGathering
from legation_director.experiments.programs.masked import MaskedGathering
from legation_envoy.policy.masking import Summand, subject_of
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.errors import InvalidArgument
from legation_shared.experiments import aggregation, metrics
from legation_shared.experiments.blobs import MemoryBlob
from legation_shared.experiments.secure import masks, summary, wide
from legation_shared.experiments.strategies import FedAvg
from legation_shared.experiments.weights import Layout
from legation_shared.identity import certificates

KEYS = {site: certificates.new_key() for site in "abcde"}


class Sites:
    """Each holds an update, its examples and its metrics. `tamper(site, ask)` gives the request that it gets."""

    def __init__(self, start, updates, counts, scores=None, tamper=None):
        self.layout, self.names = Layout.of(start), list("abcde"[: len(updates)])
        roster = {site: certificates.key_id(certificates.public_half(KEYS[site])) for site in self.names}
        self.job, self.model = job_with(tensors=self.layout.entries, roster=roster), self.blob(start)
        self.own = {}
        for site, update, count, given_scores in zip(self.names, updates, counts, scores or [{}] * 5, strict=False):
            found = [metrics.to_message(*pair) for pair in given_scores.items()]
            self.own[site] = Answer([self.blob(update)], count, found)
        self.tamper = tamper or (lambda site, ask: ask.common[0])
        self.summands, self.sent = {}, {}

    def blob(self, weights):
        return MemoryBlob.of(b"".join(self.layout.flatten(weights)))

    def answer(self, site, ask):
        request, own = self.tamper(site, ask), self.own[site]
        if ask.operation == "train":
            subject = subject_of("e", self.job, pb.Task(operation="train", round=ask.round), [request])
            party = masks.Party(site, KEYS[site], subject, summary.announced(own.metrics, own.examples))
            answer = pb.Answer(examples=own.examples, metrics=own.metrics)
            self.summands[site] = Summand(party, self.job, "train", answer, own.parts, request)
            data = party.offer.SerializeToString()
        else:
            size, vectors = self.summands[site].step(ask.operation, request.data, 3)
            data = b"".join(vector.tobytes() for vector in vectors)
            assert size == len(data)
        self.sent[site, ask.operation] = data
        return Answer([MemoryBlob.of(data)])

    def result(self, is_secure=True):
        """The combined weights, and the row over all sites."""
        gathering = MaskedGathering(self.job) if is_secure else OpenGathering()

        def respond(ask):
            return {site: self.answer(site, ask) for site in ask.sites} if is_secure else self.own

        gathered = play(gathering.gather(Ask("train", 1, self.names, Quorum(), [self.model], [self.layout])), respond)
        after = MemoryBlob(self.layout.size), MemoryBlob(0)
        aggregation.aggregate(self.layout, FedAvg(), gathered.parts[0], gathered.counts, (self.model, None), after)
        return self.layout.unflatten(after[0].data), play(gathered.scoring, respond).rows[-1]


def exact_mean(values, counts):
    return sum(Fraction(value) * Fraction(count) for value, count in zip(values, counts, strict=True)) / sum(
        map(Fraction, counts)
    )


COUNTS = st.lists(st.integers(1, 10**17) | st.floats(1e-9, 1e9), min_size=5, max_size=5).map(
    lambda c: list(map(float, c))
)


@given(st.integers(1, 4), st.data())
def test_wide_numbers_are_those_of_python(limbs, data):
    bound = 2 ** (64 * limbs - 1)
    edges = st.sampled_from([0, -1, 2**63 - 1, -bound, bound - 1])
    a, b = (data.draw(st.lists(edges | st.integers(-bound, bound - 1), min_size=3, max_size=3)) for _ in "ab")
    for operation, sign in ((wide.add, 1), (wide.subtract, -1)):
        operation(total := wide.from_ints(a, limbs), wide.from_ints(b, limbs))
        assert wide.to_ints(total) == [(x + sign * y + bound) % (2 * bound) - bound for x, y in zip(a, b, strict=True)]


@settings(max_examples=150)
@given(st.sampled_from([(32, 2.0**-23, 2.0**-149), (64, 2.0**-50, 1e-270)]), st.integers(3, 5), COUNTS, st.data())
def test_floats_of_any_size_side_by_side(kind, sites, counts, data):
    width, rounding, smallest = kind
    values = st.floats(-(2.0 ** (127 if width == 32 else 900)), 2.0 ** (127 if width == 32 else 900), width=width)
    updates = data.draw(arrays(f"float{width}", (sites, 4), elements=values))
    found = Sites({"w": np.ones(4, updates.dtype)}, [{"w": row} for row in updates], counts).result()[0]["w"]
    for value, column in zip(found.tolist(), updates.T.tolist(), strict=True):
        scale = exact_mean(map(abs, column), counts[:sites])
        assert abs(Fraction(value) - exact_mean(column, counts[:sites])) <= scale * Fraction(rounding) + Fraction(
            smallest
        )


@given(st.sampled_from(["int64", "uint64", "int8", "bool"]), COUNTS, st.data())
def test_integers_are_exact(dtype, counts, data):
    updates, counts = data.draw(arrays(dtype, (3, 4))), [max(1.0, count) for count in counts]
    found = Sites({"n": np.zeros(4, dtype)}, [{"n": row} for row in updates], counts).result()[0]["n"]
    assert found.tolist() == [round(exact_mean(column, counts[:3])) for column in updates.T.tolist()]


@given(arrays("int64", (3, 20), elements=st.integers(-50, 50)), st.lists(st.integers(1, 6), min_size=3, max_size=3))
def test_integers_equal_plain_averaging_also_in_a_tie(updates, counts):
    sites = Sites({"n": np.zeros(20, "int64")}, [{"n": row + 2**60} for row in updates], counts)
    assert sites.result()[0]["n"].tolist() == sites.result(is_secure=False)[0]["n"].tolist()


def test_a_whole_model_equals_plain_averaging_and_what_is_frozen_is_not_sent():
    random = np.random.default_rng(0)

    def model():
        return {
            "spread": (10 ** random.uniform(-6, 12, 70_000)).astype("float32"),
            "mask": np.float32([-np.inf, random.normal()]),
            "half": random.normal(size=9).astype("float16"),
            "brain": random.normal(size=9).astype(ml_dtypes.bfloat16),
            "complex": random.normal(size=(9, 2)).astype("float32").view("complex64"),
            "frozen": np.full(500_000, 0.1),
            "empty": np.zeros(0, "int8"),
        }

    sites = Sites(model(), [model() for _ in range(4)], [1, 10_000, 400_000, 3])
    secure, plain = sites.result()[0], sites.result(is_secure=False)[0]
    for name in secure:
        np.testing.assert_allclose(secure[name].astype(complex), plain[name].astype(complex), rtol=1.2e-7)
    assert (secure["frozen"] == 0.1).all() and len(sites.sent["a", "values"]) < 1_700_000


def test_metrics_equal_the_open_ones():
    def scores(loss, labels):
        pooled = {"dice": metrics.Dice(labels, [1, 1]), "cells": metrics.Confusion(labels, [0, 1], 2)}
        return {
            "loss": loss,
            "huge": loss * 1e300,
            "top": -math.inf if loss == 3 else 0,
            "n": metrics.Sum(1e-9),
            **pooled,
        }

    given_scores = [scores(1.5, [0, 1]), scores(math.nan, [1, 1]), scores(3, [0, 0]), scores(2, [1, 0])]
    sites = Sites({}, [{}] * 4, [1, 20, 0.5, 7], given_scores)
    secure, plain = sites.result()[1], sites.result(is_secure=False)[1]
    assert list(secure) == list(plain)
    for name, value in plain.items():
        assert secure[name] == (pytest.approx(value, rel=1e-15) if isinstance(value, float) else value)


def test_no_metric_or_count_comes_from_fewer_than_three_sites():
    scores = [{"rare": value, "usual": 2} for value in (0.25, 0.75, math.nan, math.nan)]
    row = Sites({}, [{}] * 4, [1, 2, 3, 4], scores).result()[1]
    assert math.isnan(row["rare"]) and (row["usual"], row["num_examples"]) == (2, 10)
    with pytest.raises(InvalidArgument, match=r"Only 2 site\(s\) have examples"):
        Sites({}, [{}] * 4, [17, 3, 0, 0], scores).result()


ZERO, ONE = {"w": np.zeros(1000, "float32")}, {"w": np.ones(1000, "float32")}


@pytest.mark.parametrize(
    ("update", "scores", "said"),
    [
        ({"w": ONE["w"] * np.nan}, {}, '"w" holds NaN'),
        ({"w": ONE["w"] * np.inf}, {}, '"w" holds an infinity'),
        (ONE, {"mine": 1}, 'Only 1 site.* "mine"'),
    ],
)
def test_what_is_refused(update, scores, said):
    with pytest.raises(InvalidArgument, match=said):
        Sites(ZERO, [ONE, update, ONE], [1] * 3, [{}, scores, {}]).result()


def test_a_message_looks_uniform_and_differs_each_time():
    sites = Sites(ZERO, [ONE] * 3, [1] * 3)
    sites.result()
    first = dict(sites.sent)
    sites.result()
    for key in [key for key in first if key[1] != "train"]:
        words = np.frombuffer(first[key], np.uint64)
        assert len(set(words)) == len(words) and not set(words) & set(np.frombuffer(sites.sent[key], np.uint64))
        assert abs(np.unpackbits(words.view(np.uint8)).mean() - 0.5) < 0.03


def offers_changed(change):
    def tamper(site, ask):
        if ask.operation != "summary":
            return ask.common[0]
        return MemoryBlob.of(
            pb.Offers(offers=change(list(pb.Offers.FromString(bytes(ask.common[0].data)).offers))).SerializeToString()
        )

    return tamper


def posing(offers, site):
    subject = pb.Offer.FromString(offers[0].content).subject
    return masks.Party(site, certificates.new_key(), subject, pb.Offer()).offer


def scales_changed(change, at="abcd"):
    def tamper(site, ask):
        if ask.operation != "values" or site not in at:
            return ask.common[0]
        return MemoryBlob.of((np.frombuffer(ask.common[0].data, "<i2") + np.int16(change)).tobytes())

    return tamper


@pytest.mark.parametrize(
    ("tamper", "said"),
    [
        (offers_changed(lambda offers: [offers[0], posing(offers, "b"), *offers[2:]]), "not that site's"),
        (offers_changed(lambda offers: [*offers, posing(offers, "e")]), "the roster has 4"),
        (offers_changed(lambda offers: offers[:3]), "the roster has 4"),
        (offers_changed(lambda offers: [offers[0]] * 4), "not that site's"),
        (
            lambda site, ask: (
                MemoryBlob.of(ONE["w"].tobytes()) if (site, ask.operation) == ("c", "train") else ask.common[0]
            ),
            "other weights",
        ),
        (scales_changed([1, 0], at="c"), "have not cancelled"),
        (scales_changed([-20, 0]), "have not cancelled"),
        (scales_changed([55, 0]), "have not cancelled"),
    ],
    ids=[
        "swaps a key",
        "invents a site",
        "drops a site",
        "repeats a site",
        "two models",
        "two scales",
        "narrow",
        "coarse",
    ],
)
def test_a_director_that_misbehaves_is_refused_or_gets_noise(tamper, said):
    with pytest.raises(InvalidArgument, match=said):
        Sites(ZERO, [ONE] * 4, [1] * 4, tamper=tamper).result()


def test_an_offer_of_an_earlier_attempt_gives_noise_and_no_step_is_answered_twice():
    sites = Sites(ZERO, [ONE] * 3, [1] * 3)
    sites.result()
    for step in ("summary", "values"):
        with pytest.raises(InvalidArgument, match="asked twice"):
            sites.summands["a"].step(step, b"", 3)
    old, stale = pb.Signed.FromString(sites.sent["c", "train"]), offers_changed(lambda offers: [*offers[:2], old])
    sites.tamper = lambda site, ask: ask.common[0] if site == "c" else stale(site, ask)
    with pytest.raises(InvalidArgument, match="have not cancelled"):
        sites.result()
