"""Fuzzes the parser of private jobs. What it lets through must be refused, or run, without any other error."""

import json

import pytest
from exchanges import job_with
from hypothesis import example, given, settings
from hypothesis import strategies as st

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.graphs import MAX_NODES, OPERATORS, parse_graph
from legation_shared.experiments.private import parse_private

START = [["input", [0], {}], ["input", [1], {}], ["weight", ["w"], {}], ["linear", [{"node": 0}, {"node": 2}], {}]]
GOOD = {"epsilon": 1, "delta": 1e-5, "rounds": 1, "steps": 1, "batch_size": 1, "lr": 1, "clip": 1, "trained": ["w"]}
GOOD |= {"fields": [["float32", [3]], ["int64", []]], "graphs": {"train": START}}

PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
ANY = st.recursive(
    PLAIN,
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["node", "dtype", "out", "train"]), inner)
    ),
)
REFERENCE = st.builds(lambda at: {"node": at}, st.integers(0, 3))
SMALL = REFERENCE | st.integers(-2, 3) | st.sampled_from([None, True, 0.5, 2**40, "tanh", {"dtype": "int64"}])
NODE = st.tuples(
    st.sampled_from(sorted(OPERATORS)), st.tuples(REFERENCE, st.lists(SMALL | st.lists(SMALL, max_size=2), max_size=2))
)


def is_taken(text):
    try:
        job_with(private=text, tensors=[("w", "float32", (3, 3), True)]).check()
    except InvalidArgument:
        return False
    return True


@settings(max_examples=400)
@given(st.sampled_from([*GOOD, "other"]), ANY, st.integers(0, 3), st.integers(0, 2), st.booleans())
def test_any_value_anywhere_is_taken_or_refused_plainly(key, value, at, place, is_in_a_node):
    changed = json.loads(json.dumps(GOOD))
    if is_in_a_node:
        changed["graphs"]["train"][at][place] = value
    else:
        changed[key] = value
    if is_taken(text := json.dumps(changed)):
        graph = parse_private(text).graphs["train"]
        assert key != "other" or is_in_a_node
        assert all(used < number for number, node in enumerate(graph) for used in node.inputs())


@given(st.integers(0, 400), st.text(max_size=3))
def test_so_is_any_text(at, inserted):
    text = json.dumps(GOOD)
    changed = text[:at] + inserted + text[at + 1 :]
    assert is_taken(text) and (not is_taken(changed) or json.loads(changed).keys() == GOOD.keys())


def test_what_could_change_or_read_memory_or_run_code_is_refused():
    for operator in ("add_.Tensor", "empty.memory_format", "as_strided", "nonzero", "from_file", "__class__"):
        with pytest.raises(InvalidArgument, match="no operator"):
            parse_graph([*START, [operator, [{"node": 0}], {}]])
    for node in (["relu", [{"node": 0}], {"out": {"node": 2}}], ["relu", [{"node": 4}], {}], ["input", [2], {}]):
        with pytest.raises(InvalidArgument):
            parse_graph([*START, node])
    assert not is_taken("[" * 100_000) and not is_taken(json.dumps(GOOD | {"graphs": {"train": START * MAX_NODES}}))
    with pytest.raises(InvalidArgument, match="runs no code"):
        job_with(private=json.dumps(GOOD), files={"legation_experiment.py": "import os"}).check()


@settings(max_examples=600)
@given(NODE)
@example(("softmax.int", ({"node": 0}, [-1, -1])))
@example(("nll_loss_nd", ({"node": 0}, [{"node": 1}, {"node": 1}])))
def test_a_graph_that_passes_its_trial_raises_on_no_record_and_keeps_the_bound(node):
    torch = pytest.importorskip("torch")
    from legation_envoy.private.randomness import Secret
    from legation_envoy.private.sgd import PrivateModel

    operator, (first, others) = node
    ending = [["sum", [{"node": 4}], {}], ["mul.Tensor", [{"node": 3}, {"node": 5}], {}], ["sum", [{"node": 6}], {}]]
    private = parse_private(
        json.dumps(GOOD | {"graphs": {"train": [*START, [operator, [first, *others], {}], *ending]}})
    )
    weights = {"w": torch.ones(3, 3)}
    try:
        model = PrivateModel(private, {}, weights)
    except InvalidArgument:
        return
    model._passes["train"].hides_errors = False
    for value, label in ((torch.nan, -5), (1e30, 2**62), (0, 0), (-3, 7)):
        record = [torch.full((1, 3), float(value)), torch.tensor([label])]
        assert (model.train(weights, [record], 1, 0, Secret())["w"] - 1).norm() <= 1.00001
    assert (weights["w"] == 1).all()
