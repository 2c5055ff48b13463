"""DP-SGD over a graph: its gradients, its bound on any record, its noise and its accounting."""

import json
import math
from functools import cache

import numpy as np
import pytest

torch = pytest.importorskip("torch")
opacus = pytest.importorskip("opacus")

from models import MODELS, TOKENS, Attending, mlp  # noqa: E402
from scipy import stats  # noqa: E402
from support import TESTS  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from legation.experiments.private import private_job  # noqa: E402
from legation_envoy.private import accounting, clipping  # noqa: E402
from legation_envoy.private.randomness import Secret  # noqa: E402
from legation_envoy.private.sgd import PrivateModel  # noqa: E402
from legation_shared.errors import InvalidArgument  # noqa: E402

SETTINGS = {"epsilon": 1, "delta": 1e-5, "rounds": 1, "steps": 1, "batch_size": 8, "lr": 0.5, "clip": 0.7}
LABEL, VECTOR = ("int64", []), ("float32", [5])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def built(model, sample, loss=functional.cross_entropy, target=LABEL, validate=False, **settings):
    private, weights, constants = private_job(model, loss, validate, (sample, target), SETTINGS | settings)
    return PrivateModel(private, {name: torch.from_numpy(array) for name, array in constants.items()}, weights), private


@cache
def prepared(name):
    torch.manual_seed(0)
    build, sample = MODELS[name]
    return (model := build()), built(model, sample)[0], sample


def batch_of(sample, count, seed=0):
    random = torch.Generator().manual_seed(seed)
    shape = count, *sample[1]
    x = torch.randint(11, shape, generator=random) if sample[0] == "int64" else torch.randn(shape, generator=random)
    return [x, torch.randint(3, (count,), generator=random)]


def flat(weights):
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


def stepped(model, private_model, batches):
    return private_model.train(model.state_dict(), batches, 8, 0, Secret())


@pytest.mark.parametrize("name", ["mlp", "frozen", "cnn_2d", "cnn_3d", "embedding"])
def test_without_noise_the_weights_match_opacus(name):
    model, ours, sample = prepared(name)
    batches = [batch_of(sample, count, seed=count) for count in (8, 13, 1, 5)]
    found, theirs = stepped(model, ours, batches), MODELS[name][0]()
    theirs.load_state_dict(model.state_dict())
    for module in theirs.modules():
        module.inplace = False  # Opacus's hooks cannot take that
    trained = [parameter for parameter in theirs.parameters() if parameter.requires_grad]
    wrapped = opacus.GradSampleModule(theirs)
    optimiser = opacus.optimizers.DPOptimizer(
        torch.optim.SGD(trained, 0.5), noise_multiplier=0, max_grad_norm=0.7, expected_batch_size=8
    )
    for x, y in batches:
        optimiser.zero_grad()
        functional.cross_entropy(wrapped(x), y).backward()
        optimiser.step()
    torch.testing.assert_close(flat(found), flat(theirs.state_dict()), atol=2e-6, rtol=0)
    assert (flat(found) - flat(model.state_dict())).norm() > 0.1


def assert_clips_as_a_loop_does(model, ours, batch, loss=functional.cross_entropy):
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    expected = {name: parameter.detach().clone() for name, parameter in trained.items()}
    for x, y in zip(*batch, strict=True):
        slopes = torch.autograd.grad(loss(model(x[None]), y[None]), list(trained.values()))
        factor = min(1, 0.7 / torch.cat([slope.flatten() for slope in slopes]).norm())
        for name, slope in zip(trained, slopes, strict=True):
            expected[name] -= 0.5 * factor * slope / 8
    found = stepped(model, ours, [batch])
    torch.testing.assert_close({name: found[name] for name in expected}, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_each_model_equals_a_loop_over_its_records_in_chunks_of_any_size(name, monkeypatch):
    model, ours, sample = prepared(name)
    assert_clips_as_a_loop_does(model, ours, batch_of(sample, 7))
    monkeypatch.setattr(ours._passes["train"], "_chunk", 3)
    assert_clips_as_a_loop_does(model, ours, batch_of(sample, 7))


LOSSES = {
    "a module": nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]), reduction="sum", label_smoothing=0.1),
    "synonyms": lambda output, y: (
        torch.concat([output.clip(-0.2, 1), output.new_ones(1, 1), 2 ** y.type_as(output).round()[None]], 1)
        .square()
        .sum()
    ),
    "nll": lambda output, y: functional.nll_loss(output.log_softmax(1), y),
    "pixels": lambda output, y: functional.cross_entropy(
        torch.stack([output, -output], 2), torch.stack([y, y * 0 - 100], 1)
    ),
    "bce": lambda output, y: functional.binary_cross_entropy(output.sigmoid(), functional.one_hot(y, 3).float()),
    "logits": lambda output, y: functional.binary_cross_entropy_with_logits(output[:, 0], (y > 0).float()),
    "mse": lambda output, y: functional.mse_loss(output.gather(1, y[:, None]), y[:, None].float()),
    "indexed": lambda output, y: (
        output[torch.arange(len(y)), y].square().mean() + functional.l1_loss(output[:, 0], y / 2)
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name):
    model = prepared("mlp")[0]
    ours, _ = built(model, VECTOR, LOSSES[name])
    assert_clips_as_a_loop_does(model, ours, batch_of(VECTOR, 7), LOSSES[name])
    for label in (3, -7, 2**62):
        assert flat(stepped(model, ours, [[torch.full((1, 5), math.nan), torch.tensor([label])]])).isfinite().all()


@pytest.mark.parametrize("name", MODELS)
def test_a_planted_record_moves_an_update_by_no_more_than_the_clip_norm(name):
    model, ours, sample = prepared(name)
    x, y = batch_of(sample, 5)
    without = flat(stepped(model, ours, [[x, y]]))
    values = [-1, 12, 2**62, 11] if sample == TOKENS else [math.nan, math.inf, 3e38, -1e25, 1e12, 1e4, 1e-42]
    moves = []
    for value, label in [*((value, 1) for value in values), (1, 3), (1, -1), (1, -100), (1, 2**40), (1, 2)]:
        planted = [
            torch.cat([x[:2], torch.full_like(x[:1], value), x[2:]]),
            torch.cat([y[:2], torch.tensor([label]), y[2:]]),
        ]
        moves.append(float((flat(stepped(model, ours, [planted])) - without).norm()) * 8 / 0.5)
    assert max(moves) <= 0.7 * 1.0001 * (math.sqrt(2) if name == "tied" else 1)  # that tensor stands twice in `flat`
    assert max(moves[-5:-1]) < 1e-5 < moves[-1]


def test_a_record_on_which_an_operator_raises_counts_as_zero(monkeypatch):
    model, ours, sample = prepared("mlp")
    x, y = batch_of(sample, 9)
    expected, gradients = flat(stepped(model, ours, [[x[y < 2], y[y < 2]]])), ours._passes["train"]._gradients

    def raising(chunk, weights):
        assert (chunk[1] < 2).all()
        return gradients(chunk, weights)

    monkeypatch.setattr(ours._passes["train"], "_gradients", raising)
    ours.take_unusable()
    torch.testing.assert_close(flat(stepped(model, ours, [[x, y]])), expected)
    assert ours.take_unusable() == (y == 2).sum() > 0


def test_dropout_differs_between_records_and_is_off_for_validation():
    torch.manual_seed(0)
    ours, private = built(model := Attending(dropout=0.5), TOKENS, validate=True)
    x, y = batch_of(TOKENS, 200)
    assert not torch.equal(*(flat(stepped(model, ours, [[x, y]])) for _ in "12")) and model.training
    right = (model.eval()(x).argmax(1) == y).sum()
    assert (ours.validate(model.state_dict(), [[x, y]], 0, Secret()), private.metric) == (right, "accuracy")


def test_a_score_counts_between_zero_and_one():
    ours, _ = built(model := mlp(), VECTOR, validate=lambda output, y: (y - 1) * 1e9 + 0 * output.sum())
    x, y = batch_of(VECTOR, 50)
    x[0], y[0] = math.nan, 2
    assert ours.validate(model.state_dict(), [[x, y]], 0, Secret()) == (y == 2).sum() - 1


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()], ids=repr)
def test_a_binary_accuracy_is_right_for_logits_and_for_chances(ending):
    model = nn.Sequential(nn.Linear(5, 1), ending, nn.Flatten(0))
    loss = nn.BCELoss() if isinstance(ending, nn.Sigmoid) else nn.BCEWithLogitsLoss()
    ours, _ = built(model, VECTOR, loss, ("float32", []), validate=True)
    x, _ = batch_of(VECTOR, 50)
    y = (model[0](x)[:, 0] > 0).float()
    assert 0 < y.sum() < 50 == ours.validate(model.state_dict(), [[x, y]], 0, Secret())


def test_what_would_be_silently_wrong_is_refused():
    with pytest.raises(InvalidArgument, match='reduction="sum"'):
        built(mlp(), VECTOR, nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3])))
    with pytest.raises(InvalidArgument, match="^validate=True measures accuracy"):
        built(nn.Linear(5, 1), VECTOR, lambda output, y: (output - y).square().sum(), validate=True)


class Odd(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(5, 3), function
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        return self.layer(self.function(self, x))


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)), 'BatchNorm1d at "1". Replace it with nn.GroupNorm'),
        (nn.LSTM(5, 3), "LSTM.*Replace it with nn.TransformerEncoderLayer"),
        (nn.Embedding(3, 3, max_norm=1), "without max_norm"),
        (mlp().double(), r"model.float\(\)"),
        (mlp().requires_grad_(False), "nothing to train"),
        (nn.Linear(4, 3), "cannot be traced for a batch of one record"),
        (Odd(lambda self, x: x if x.sum() > 0 else -x), "must not branch on values"),
        (Odd(lambda self, x: x.sort()[0]), "no operator sort.*Replace it with"),
        (Odd(lambda self, x: x + self.seen.add_(x.sum())), 'changes "model.seen"'),
        (Odd(lambda self, x: x + x.repeat(1, 2**27).sum()), "holds over 268,435,456 numbers"),
        ("model", "Expected an nn.Module"),
    ],
    ids=range(11),
)
def test_anything_else_is_refused_by_name(model, said):
    with pytest.raises(InvalidArgument, match=said):
        built(model, VECTOR)


def test_samples_are_poisson_and_noise_is_gaussian():
    secret = Secret(bytes(32))
    taken = np.zeros((4000, 300), bool)
    for row in taken:
        row[secret.sample(300, 0.3)] = True
    assert abs(taken.mean(axis=0) - 0.3).max() < 0.03 and taken.sum(axis=1).var() == pytest.approx(63, rel=0.1)
    assert secret.sample(5, 1).tolist() == [0, 1, 2, 3, 4] and len(secret.sample(10**12, 1e-10)) < 200
    noise = secret.noised(torch.full((200_000,), 3.0), 2, 1).numpy()
    assert stats.kstest(noise, stats.norm(3, 2).cdf).pvalue > 0.01 and not (noise * 2**19 % 1).any()
    assert not torch.equal(*(Secret().noised(torch.zeros(4), 1, 1) for _ in "12"))


def test_the_accountant_bounds_the_recorded_epsilons_closely():
    recorded = json.loads((TESTS / "data/epsilons.json").read_text())
    for row in recorded["rows"]:
        found = accounting.epsilon_of([(row["noise"], row["sample_rate"], row["steps"])], recorded["delta"])
        assert 0 <= found - row["dp_accounting_pld"] < 0.02


@pytest.mark.parametrize(("epsilon", "rate"), [(0.1, 0.01), (3, 1), (1e5, 0.2)])
def test_the_noise_is_the_least_that_keeps_all_releases_within_epsilon(epsilon, rate):
    _, private = built(mlp(), VECTOR, validate=True, epsilon=epsilon, rounds=5, steps=4)
    noise, error = accounting.noise_for(private, rate), max(epsilon, 1) * 0.002

    def spent(share):
        return accounting.epsilon_of([(noise.training * share, rate, 20), (noise.validation, 1, 5)], 1e-5, error)

    assert spent(1) <= epsilon < spent(0.98)


def audited_epsilon(trials=400):
    """A lower bound from telling runs with a canary from runs without (Jagielski et al., 2020), at 99% confidence.

    The canary alone has the last feature, and a gradient far above the clip norm.
    """
    torch.manual_seed(0)
    model = nn.Linear(5, 1, bias=False)
    ours, private = built(model, VECTOR, lambda output, y: output.sum(), epsilon=2, steps=2)
    noise, secret = accounting.noise_for(private, 0.9).training, Secret(bytes(32))
    x, y = batch_of(VECTOR, 10)
    x[:, 4], x[9] = 0, torch.tensor([0, 0, 0, 0, 30.0])

    def moves(size):
        for _ in range(trials):
            batches = [[x[drawn], y[drawn]] for drawn in (secret.sample(size, 0.9) for _ in range(2))]
            yield float(
                model.weight[0, 4].detach() - ours.train(model.state_dict(), batches, 9, noise, secret)["weight"][0, 4]
            )

    absent, present, bounds = np.array(list(moves(9))), np.array(list(moves(10))), [0]
    for threshold in absent.std() * np.array([0.5, 1, 2, 3]):
        hits, alarms = (int((found > threshold).sum()) for found in (present, absent))
        least = stats.beta.ppf(0.01, hits, trials - hits + 1) if hits else 0
        bounds.append(math.log(max(least - 1e-5, 1e-9) / stats.beta.ppf(0.99, alarms + 1, trials - alarms)))
    return max(bounds)


def test_canaries_show_no_more_than_the_epsilon_claimed_unless_clipping_is_broken(monkeypatch):
    assert 0 < audited_epsilon() < 2
    monkeypatch.setattr(clipping, "_MARGIN", 1e-9)
    assert audited_epsilon() > 2
