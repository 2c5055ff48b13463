"""Makes the job of `fed.train_private`."""

import copy
from typing import Any

import torch
from torch import nn

from legation.experiments.accuracy import accuracy_of
from legation.experiments.tracing import Tracer, check_modules
from legation_envoy.private.sgd import PrivateModel
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.forms import Form
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.private import Field, Private, parse_private


def private_job(
    model: Any, loss: Any, validate: Any, fields: tuple[Field, Field], settings: dict[str, Any]
) -> tuple[Private, dict[str, Any], dict[str, Any]]:
    """Returns what the job asks for, its first weights and its constants. It is tried here, as a site would try it."""
    if not isinstance(model, nn.Module) or not callable(loss):
        raise InvalidArgument("Expected an nn.Module, and a function loss(output, target) such as F.cross_entropy.")
    if not (isinstance(validate, bool) or callable(validate)):
        raise InvalidArgument(f"validate is {validate!r:.100}; expected True, or a function score(output, target).")
    check_modules(model)
    if any(tensor.device.type != "cpu" for tensor in model.state_dict().values()):
        model = copy.deepcopy(model).cpu()
    weights = model.state_dict()
    form = Form.of(weights)
    first_names = {name: name for name in weights} | {name: first for _, name, first in form.ties}
    trained = list(dict.fromkeys(first_names[name] for name, value in model.named_parameters() if value.requires_grad))
    if not trained:
        raise InvalidArgument("The model has no parameter that requires a gradient, so there is nothing to train.")
    odd = [name for name, tensor in weights.items() if tensor.is_floating_point() and tensor.dtype != torch.float32]
    if odd:
        raise InvalidArgument(
            f'"{odd[0]}" is {weights[odd[0]].dtype}; private training needs float32. Call model.float().'
        )

    asked = settings | {"fields": fields, "trained": trained}
    parse(Private, asked | {"graphs": {}})  # before the slow part
    blank = [torch.zeros(1, *shape, dtype=getattr(torch, dtype)) for dtype, shape in fields]
    tracer = Tracer(model, blank, first_names)
    graphs = {"train": tracer.trace(loss, training=True)}
    if validate:
        score = accuracy_of(model, blank[0], blank[1], graphs["train"]) if validate is True else validate
        graphs["validate"] = tracer.trace(score, training=False)
        name = getattr(score, "__name__", "")
        asked["metric"] = name if name.isidentifier() else "score"
    private = parse_private(parse(Private, asked | {"graphs": graphs}).to_json())
    private.check(graphs, form.tensors)
    with torch.random.fork_rng([]), torch.enable_grad():
        PrivateModel(private, tracer.constants, weights)
    return private, weights, {name: tensor.numpy() for name, tensor in tracer.constants.items()}
