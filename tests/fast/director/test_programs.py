"""Programs, with arithmetic in place of the sites."""

import math
from dataclasses import replace

import numpy as np
import pytest
from exchanges import job_with, play
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, f1_score, roc_auc_score

import legation
from legation import metrics
from legation_director.experiments.exchange import Answer, Ask, Quorum
from legation_director.experiments.programs.choice import program_for
from legation_director.experiments.programs.pooling import pool
from legation_director.experiments.programs.program import State
from legation_director.experiments.progress import Progress
from legation_envoy.experiments.controls import Correction
from legation_shared.encoding import decode, raw_bytes
from legation_shared.experiments.blobs import MemoryBlob
from legation_shared.experiments.metrics import check_metrics, counts_between, to_message
from legation_shared.experiments.plan import Plan

BOTH = {"functions": {"train": "f", "validate": "g"}, "datasets": {"train": "train", "validate": "val"}}
TENSORS = [("w", "float64", (2,), True)]


def blob(values):
    return MemoryBlob.of(raw_bytes(np.asarray(values, np.float64)))


def run(job, plan, respond):
    """The state after each round."""
    program = program_for(job, plan, lambda name, size, header: MemoryBlob(size))
    states = [State(Progress(), blob([0, 0]))]
    while not program.is_done(states[-1].progress):
        states.append(play(program.round(states[-1]), respond)[0])
    return states[1:]


def pooled(by_site, silent=(), asked=None):
    """The scores for {site: {name: metric}}. Sites in `silent` answer no further ask."""

    def count(ask):
        names, *edges = (part.read(0, part.size) for part in ask.common)
        answers = {}
        for site in [site for site in ask.sites if site not in silent]:
            pairs = zip(decode(names), edges, strict=True)
            counts = [counts_between(by_site[site][name].keys, np.frombuffer(e, np.uint64)) for name, e in pairs]
            answers[site] = Answer([MemoryBlob.of(raw_bytes(part)) for part in counts])
        if asked is not None:
            asked.append(ask)
        return answers

    answers = {
        site: Answer([], 10 if all(given.values()) else 0, [to_message(*item) for item in given.items()])
        for site, given in by_site.items()
    }
    for answer in answers.values():
        check_metrics(answer.metrics)
    return play(pool(Ask("validate", 1, list(by_site), Quorum(1)), answers), count)


SPREADS = {
    "probabilities": lambda s: 1 / (1 + np.exp(-s)),
    "logits": lambda s: s * 30,
    "a narrow band": lambda s: 1e6 + s * 1e-7,
    "saturated": lambda s: 1 / (1 + np.exp(-20 - s)),
    "tiny": lambda s: s * 1e-300,
    "all magnitudes": lambda s: np.sign(s) * np.exp(abs(s) * 100),
    "ties": np.round,
    "constant": np.zeros_like,
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("size", [7, 20_000])
def test_the_pooled_auc_is_scikit_learns(spread, size):
    random = np.random.default_rng(size)
    labels = {"a": random.random(size) < 0.3, "b": random.random(size) < 0.6, "c": np.ones(size, bool)}
    scores = {site: SPREADS[spread](random.normal(size=size) + y - at) for at, (site, y) in enumerate(labels.items())}
    asked = []
    rows = pooled({site: {"auc": metrics.AUC(scores[site], labels[site])} for site in labels}, asked=asked).rows
    expected = roc_auc_score(np.concatenate(list(labels.values())), np.concatenate(list(scores.values())))
    assert abs(rows[-1]["auc"] - expected) <= 0.0005 and len(asked) <= 14
    assert rows[0]["auc"] == pytest.approx(roc_auc_score(labels["a"], scores["a"]), nan_ok=True)
    assert math.isnan(rows[2]["auc"])


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.booleans(), st.sampled_from("ab")), min_size=1, max_size=40))
def test_the_pooled_auc_of_any_scores(samples):
    by_site = {}
    for score, label, site in samples:
        by_site[site] = by_site.get(site, 0) + metrics.AUC([score], [label])
    pairs = [(one > other) + (one == other) / 2 for one, y, _ in samples if y for other, n, _ in samples if not n]
    found = pooled({site: {"auc": by_site[site]} for site in sorted(by_site)}).rows[-1]["auc"]
    assert abs(found - np.mean(pairs)) <= 0.0005 + 1e-12 if pairs else math.isnan(found)


def test_a_site_that_leaves_while_scores_are_counted_is_said_to_be_left_out():
    by_site = {"a": {"auc": metrics.AUC([1, 1.001], [0, 1])}, "b": {"auc": metrics.AUC([1, 1.002], [1, 0])}}
    scores, plan = pooled(by_site, silent=["b"]), Plan(["a", "b"], 0, min_sites=1)
    assert [row.get("auc") for row in scores.rows] == [1, None, 1]
    assert '"auc" leaves out b in 1 round(s)' in Progress().after(plan, *scores).remarks(plan)[0]


def test_a_site_without_batches_adds_nothing():
    assert pooled({"a": {"auc": sum([])}, "b": {"auc": metrics.AUC([0, 1], [0, 1])}}).rows[-1]["auc"] == 1


def test_counts_add_up_and_plain_numbers_are_averaged():
    predicted, labels = np.random.default_rng(0).integers(3, size=(2, 100))
    by_site = {}
    for site, part in (("a", slice(0, 10)), ("b", slice(10, 100))):
        p, y = predicted[part], labels[part]
        by_site[site] = {"cm": metrics.Confusion(p, y, 3), "dice": metrics.Dice(p == 1, y == 1)}
        by_site[site] |= {"sum": metrics.Sum(len(y)), "mean": len(y)}
    overall = pooled(by_site).rows[-1]
    assert overall["cm"] == confusion_matrix(labels, predicted).tolist()
    assert (overall["dice"], overall["sum"], overall["mean"]) == (f1_score(labels == 1, predicted == 1), 100, 50)


@pytest.mark.parametrize("other", [0.5, metrics.Confusion([0], [0], 3)])
def test_sites_must_agree_on_a_metrics_kind(other):
    with pytest.raises(legation.InvalidArgument, match='"m" is a Confusion of 2 classes at site "a" and a'):
        pooled({"a": {"m": metrics.Confusion([0], [0], 2)}, "b": {"m": other}})


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: metrics.AUC([[0.1, 0.9]] * 2, [0, 1]), "one value for each label"),
        (lambda: metrics.AUC([0.1, 0.9], [1, 2]), "must be 0 or 1"),
        (lambda: metrics.AUC([math.nan], [1]), "NaN"),
        (lambda: metrics.Dice([0.7], [1]), "Compare first"),
        (lambda: metrics.Confusion([3], [0], 3), "below 3"),
        (lambda: metrics.Sum([1, 2]), "one finite number"),
    ],
)
def test_a_metric_refuses_what_it_would_misread(make, expected):
    with pytest.raises(legation.InvalidArgument, match=expected):
        make()


def scripted(losses):
    def respond(ask):
        parts = ask.common if ask.operation == "train" else []
        return {site: Answer(parts, 1, [to_message("loss", losses[ask.round - 1])]) for site in ask.sites}

    return respond


def test_patience_counts_from_the_best_round():
    plan = Plan(["a"], 0, 9, best=("loss", "min"), patience=2)
    last = run(job_with(tensors=TENSORS, **BOTH), plan, scripted([5, 6, 4, 4, 7, 1]))[-1].progress
    assert (last.round, last.best_round) == (5, 3)


def test_no_rounds_is_one_validation():
    [state] = run(job_with(tensors=TENSORS, **BOTH), Plan(["a"], 0, 0), scripted([3]))
    assert (state.progress.round, state.progress.metrics, list(state.progress.answered)) == (
        0,
        {"loss": 3},
        ["validate"],
    )


CURVATURES = {"a": np.array([1.0, 4.0]), "b": np.array([5.0, 0.5]), "c": np.array([2.0, 2.0])}
OPTIMA = {"a": np.array([3.0, -1.0]), "b": np.array([-2.0, 6.0]), "c": np.array([0.0, 1.0])}
STEPS, LR = 10, 0.05


def gradient(site, w):
    return CURVATURES[site] * (w - OPTIMA[site])


def quadratics(job, examples):
    kept = {}

    def respond(ask):
        answers = {}
        for site in ask.sites:
            parts = [part.read(0, part.size) for part in ask.common]
            weights = {"w": np.frombuffer(parts[0]).copy()}
            correction = Correction(job.form, *parts, kept.get(site)) if job.controls else None
            for _ in range(STEPS):
                weights["w"] -= LR * gradient(site, weights["w"])
                if correction:
                    correction.apply(weights, LR)
            sent = [blob(weights["w"])]
            if correction:
                change, kept[site] = correction.finish(weights, examples(site, ask.round))
                sent.append(MemoryBlob.of(b"".join(change)))
            answers[site] = Answer(sent, examples(site, ask.round))
        return answers

    return respond


@pytest.mark.parametrize(("fraction", "global_lr"), [(1, 1), (0.6, 1), (0.3, 1.5)])
def test_scaffold_follows_algorithm_1_of_its_paper(fraction, global_lr):
    job = job_with(tensors=TENSORS, controls=True)
    plan = Plan(list(OPTIMA), 7, 12, ("Scaffold", {"lr": global_lr}), fraction)
    x, c, own = np.zeros(2), np.zeros(2), dict.fromkeys(OPTIMA, np.zeros(2))
    for number, state in enumerate(run(job, plan, quadratics(job, lambda *_: 1)), 1):
        moves, changes = [], []
        for site in plan.sampled(number):
            y = x
            for _ in range(STEPS):
                y = y - LR * (gradient(site, y) - own[site] + c)
            new = own[site] - c + (x - y) / (STEPS * LR)
            moves.append(y - x), changes.append(new - own[site])
            own[site] = new
        x = x + global_lr * np.mean(moves, axis=0)
        c = c + len(moves) / len(OPTIMA) * np.mean(changes, axis=0)
        np.testing.assert_allclose(np.frombuffer(state.weights.data), x, rtol=1e-10)


def test_scaffold_finds_the_pooled_optimum_where_fedavg_drifts():
    sizes = {"a": 10, "b": 30, "c": 60}
    best = sum(sizes[s] * CURVATURES[s] * OPTIMA[s] for s in sizes) / sum(sizes[s] * CURVATURES[s] for s in sizes)
    errors = {}
    for name in ("FedAvg", "Scaffold"):
        job = job_with(tensors=TENSORS, controls=name == "Scaffold")
        respond = quadratics(job, lambda site, number: sizes[site] if number > 2 else 5)  # counts may change
        last = run(job, replace(Plan(list(sizes), 0, 60), strategy=(name, {})), respond)[-1]
        errors[name] = abs(np.frombuffer(last.weights.data) - best).max()
    assert errors["Scaffold"] < 1e-6 and errors["FedAvg"] > 0.1


@pytest.mark.parametrize(("corrects", "expected"), [(False, "corrected none"), (True, "that no step changed")])
def test_scaffold_refuses_training_that_it_has_not_corrected(corrects, expected):
    correction = Correction(job_with(tensors=TENSORS).form, bytes(16), bytes(16), None)
    if corrects:
        correction.apply({"w": np.zeros(2)}, 0.1)
    with pytest.raises(legation.InvalidArgument, match=expected):
        correction.finish({"w": np.ones(2)}, 1)
