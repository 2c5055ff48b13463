"""A result is the one that was asked for, or says how it is not."""

import math
import random

import numpy as np
import pytest
from exchanges import scored
from support import site

import legation
from legation import strategies
from legation_director.experiments.progress import Progress
from legation_shared.experiments.plan import Plan

ZERO = {"w": np.zeros(3, "float32")}
PLAN = Plan(["easy", "hard"], 0, 9, min_sites=1, best=("loss", "min"))


def progress_after(*rounds, examples=10):
    """Each round is a training loss, then the validation losses by site. None stands for no metric."""
    progress = Progress()
    for number, (trained, validated) in enumerate(rounds, 1):
        rows = scored(number, "train", {site: {"num_examples": 10, "loss": trained} for site in PLAN.sites})
        scores = {site: {} if loss is None else {"loss": loss} for site, loss in validated.items()}
        rows += scored(number, "validate", {site: {"num_examples": examples, **scores[site]} for site in scores})
        progress = progress.after(PLAN, rows)
    return progress


def both(loss):
    return {"easy": loss, "hard": loss}


def test_best_comes_from_one_phase():
    progress = progress_after((0.1, both(None)), (0.1, both(5)), (0.0, both(None)), (0.1, both(4)), (0, both(6)))
    assert (progress.best_round, progress.best_value) == (4, 4)
    assert "Only 3 of 5 rounds competed" in progress.remarks(PLAN)[0]
    assert progress_after((3, both(None)), (1, both(None)), (2, both(None))).best_round == 2


def test_empty_validation_sets_give_no_best_round():
    progress = progress_after((1, both(0)), (0.5, both(0)), examples=0)
    assert progress.best_round == 0 and "There is no best round" in progress.remarks(PLAN)[0]


@pytest.mark.parametrize("gap", [{"easy": 0}, {"easy": 0, "hard": math.nan}])
@pytest.mark.parametrize("at", [0, 1, 2])
def test_only_scores_over_the_same_sites_are_compared(gap, at):
    rounds = [(0, {"easy": 1, "hard": 9}), (0, {"easy": 1, "hard": 7})]
    rounds.insert(at, (0, gap))
    assert progress_after(*rounds).best_value == 4


def test_a_nan_is_left_out_and_said_to_be(fed, capsys):
    def validate(site, weights):
        return {"auc": math.nan if site.name == "b" else site.round % 3 / 4}

    exp = fed.submit(lambda site, w: w, ZERO, 3, validate=validate, best=("auc", "max")).wait(progress=False)
    assert (exp.best_round, [row["auc"] for row in exp.metrics if "auc" in row and not row["site"]]) == (
        2,
        [0.25, 0.5, 0],
    )
    for text in (capsys.readouterr().err, exp.log):
        assert '"auc" was NaN at b in 3 round(s)' in text and "without b" in text


def test_the_outcome_says_who_took_part(fed, cluster, capsys):
    def train(site, weights):
        assert site.name != "c" or site.round == 2
        return weights

    exp = fed.submit(train, ZERO, 3, min_sites=2).wait(progress=False)
    shown = cluster.run("experiments", "show", exp.name, home=fed.home)
    for text in (capsys.readouterr().err, exp.log, repr(exp), shown, *exp.remarks):
        assert "c in 1 of 3, a in 3 of 3, b in 3 of 3" in text
    assert fed.submit(lambda site, w: w, ZERO, 3, fraction=0.5).wait().remarks == []


def test_what_cannot_be_done_is_refused_at_submit(fed):
    with pytest.raises(legation.InvalidArgument, match="would trim nothing in a round of 3.*trim=0.34"):
        fed.submit(lambda site, w: w, ZERO, 1, strategy=strategies.TrimmedMean())
    with pytest.raises(legation.InvalidArgument, match="best cannot compare"):
        fed.submit(lambda site, w: w, ZERO, 1, fraction=0.5, best=("loss", "min"))
    with pytest.raises(legation.InvalidArgument, match="would trim nothing"):
        strategies.aggregate(strategies.TrimmedMean(), ZERO, [ZERO] * 4, [1] * 4)


@pytest.mark.parametrize("strategy", [strategies.Krum(), strategies.GeometricMedian()])
@pytest.mark.parametrize("poisoned", ["w", "bn.running_var", "bn.num_batches_tracked"])
def test_statistics_neither_drown_the_weights_nor_carry_poison(strategy, poisoned):
    noise = np.random.default_rng(0).normal

    def update(spread):
        variances = noise(1000, 100 * spread, 16)
        return {"w": noise(1, 0.01 * spread, 16), "bn.running_var": variances, "bn.num_batches_tracked": np.array(6)}

    updates = [update(0), *(update(1) for _ in range(4))]  # the first is the most central in all but the poison
    updates[0][poisoned] = updates[0][poisoned] + {"w": 5, "bn.running_var": 1e30}.get(poisoned, -(2**62))
    result, _ = strategies.aggregate(strategy, update(0), updates, [1] * 5)
    assert abs(result["w"] - 1).max() < 0.1 and abs(result["bn.running_var"] - 1000).max() < 400
    assert result["bn.num_batches_tracked"] == 6


@pytest.mark.parametrize(("wild", "dtype"), [(1e30, "float32"), (1e30, "float64"), (1e300, "float64")])
@pytest.mark.parametrize("sites", [3, 51, 201])
def test_the_geometric_median_resists_just_under_half(sites, wild, dtype):
    honest = np.random.default_rng(0).normal(1, 0.01, (sites // 2 + 1, 8))
    updates = [{"w": np.array(w, dtype)} for w in (*[np.full(8, wild)] * (sites // 2), *honest)]
    result, _ = strategies.aggregate(strategies.GeometricMedian(), {"w": np.zeros(8, dtype)}, updates, [1] * sites)
    assert abs(result["w"] - 1).max() < 0.2


def test_pytorch_is_seeded_however_it_is_imported(fed):
    pytest.importorskip("torch")

    def train(site, weights):
        draws = random.random(), __import__("torch").rand(1).item(), np.random.rand()
        return {"w": weights["w"] + np.array(draws, "float32")}

    first, second = (fed.submit(train, ZERO, 2, seed=3, sites="a") for _ in range(2))
    assert first.wait().weights()["w"].tolist() == second.wait().weights()["w"].tolist()


def test_a_state_dict_keeps_its_metadata(fed, tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors import safe_open

    linear = torch.nn.Linear

    class Versioned(linear):
        _version = 7

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            assert metadata["version"] == 7
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    def train(site, weights, start):
        for state in (weights, start, site.state.setdefault("kept", Versioned(2, 1).state_dict())):
            Versioned(2, 1).load_state_dict(state)
        return weights

    weights = Versioned(2, 1).state_dict()
    exp = fed.submit(train, weights, 2, params={"start": weights}, sites="a").wait()
    Versioned(2, 1).load_state_dict(exp.weights())
    Versioned(2, 1).load_state_dict(strategies.aggregate(strategies.FedAvg(), weights, [weights], [1])[0])
    exp.export(tmp_path / "model.safetensors")
    with safe_open(tmp_path / "model.safetensors", "pt") as file:
        assert file.metadata()["_metadata"] == '{"": {"version": 7}}'


def test_a_dummy_shard_has_each_datasets_own_structure():
    with legation.LocalFederation({"a": site("Varied")}) as fed:
        dummy = fed.dummy_shard(size=8)
        assert dummy.get_dataset("train")[0][0].shape == (4,)
        batch = next(legation.Dataset(dummy.get_dataset("notes")).batches(8))
        assert isinstance(batch["tokens"], list) and batch["id"].shape == (8,)
        with pytest.raises(legation.NotFound, match='"note", so its structure is unknown'):
            dummy.get_dataset("note")


def test_exporting_to_tensorboard_again_gives_each_step_once(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from legation.experiments.reports import write_tensorboard

    rows = [{"round": n, "phase": "train", "site": None, "loss": 1 / n, "auc": math.nan} for n in (1, 2, 3)]
    for part in (rows[:2], rows, rows):
        write_tensorboard(part, tmp_path)
    with pytest.raises(legation.Conflict, match="another run"):
        write_tensorboard([rows[0] | {"loss": 5}], tmp_path)
    assert [event.step for event in EventAccumulator(str(tmp_path)).Reload().Scalars("train/loss")] == [1, 2, 3]
