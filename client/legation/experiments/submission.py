"""Checks a researcher's arguments, and hands an experiment to the director."""

import inspect
import itertools
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from legation.remote.connection import Connection
from legation.shipping.bundle import bundle
from legation_shared.encoding import encode
from legation_shared.errors import InvalidArgument, choices
from legation_shared.experiments.job import MAX_JOB_BYTES, Job, Phase
from legation_shared.experiments.params import params_for
from legation_shared.experiments.parsing import parse, parse_job
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.tensors import is_tensor, metadata_of, pack
from legation_shared.experiments.weights import Layout
from legation_shared.order.determinism import is_guarded, is_marked, refuse_if_guarded
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE
from legation_shared.wire.framing import to_messages

_QUICK_BYTES = 1 << 16  # less than this holds up no ping on any link

Tasks = dict[Phase, tuple[Callable[..., Any], str]]  # for each phase, its function and its dataset


def submit(
    connection: Connection, name: str | None, tasks: Tasks, weights: Any, params: Any, settings: dict[str, Any]
) -> str:
    """Returns the experiment's id. `settings` are the fields of a `Plan`."""
    if settings.get("seed") is None:
        settings = settings | {"seed": secrets.randbits(53)}
    plan, key = parse(Plan, settings), secrets.token_hex(16)
    functions = {phase: function for phase, (function, _) in tasks.items()}
    plan.check_new(validates="validate" in functions)
    _check_determinism(plan, functions)
    weights = weights.state_dict() if hasattr(weights, "state_dict") else weights
    layout, packed = Layout.of(weights), _pack_params({} if params is None else params, functions)
    files, names = bundle(functions)
    job = Job(
        user=connection.identity.name,
        name=f"{next(iter(tasks))}-{key[:8]}" if name is None else name,
        files=files,
        functions=names,
        datasets={phase: dataset for phase, (_, dataset) in tasks.items()},
        params=packed,
        seed=plan.seed,
        deterministic=is_guarded(),
        tensors=list(layout.entries),
        torch=any(map(is_tensor, weights.values())),
        metadata=metadata_of(weights),
    )
    head = [*encode(key), *encode(vars(plan)), *encode(vars(parse_job(vars(job))))]

    def send(channel: Any) -> Any:
        messages = to_messages(itertools.chain(head, layout.flatten(weights)))
        return rpc.start_call(channel, EXPERIMENT_SERVICE, "Submit", messages)

    connection.director.using(send, connection.patience, uploading=layout.size + len(packed) > _QUICK_BYTES)
    return key


def _check_determinism(plan: Plan, functions: dict[Phase, Callable[..., Any]]) -> None:
    for option in ("min_sites", "round_timeout"):
        if getattr(plan, option) is not None:
            refuse_if_guarded(f"{option} makes the result depend on timing", "Leave it out.")
    for phase, function in functions.items():
        if is_marked(function):
            refuse_if_guarded(f"the {phase} function is marked non-deterministic", "Submit it outside the guard.")


def _pack_params(params: Any, functions: dict[Phase, Callable[..., Any]]) -> bytes:
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise InvalidArgument(f'params is a {type(params).__name__}; expected a dict such as {{"lr": 0.1}}.')
    params, known = dict(sorted(params.items())), []
    unused = set(params)
    for phase, function in functions.items():
        given = ["site"] if phase == "run" else ["site", "weights"]
        try:
            inspect.signature(function).bind(*given, **params_for(function, params))
        except TypeError as error:
            raise InvalidArgument(
                f"The {phase} function cannot be called with ({', '.join(given)}) and params: {error}."
            ) from None
        unused -= params_for(function, params).keys()
        known += list(inspect.signature(function).parameters)[len(given) :]
    for name in sorted(unused):
        raise InvalidArgument(f'params has "{name}", which no function takes. {choices(name, known)}')
    packed = b"".join(pack(params))
    if len(packed) > MAX_JOB_BYTES * 0.9:
        raise InvalidArgument(f"params take {len(packed):,} bytes; the limit is {MAX_JOB_BYTES * 0.9:,.0f}.")
    return packed
