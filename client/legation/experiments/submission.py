"""Checks a researcher's arguments, and hands an experiment to the director."""

import hashlib
import inspect
import secrets
from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf.message import Message

from legation.experiments import attaching
from legation.experiments.declared import Declared, Functions, Work
from legation.experiments.uploading import Content, upload
from legation.remote.connection import Connection
from legation.shipping.bundle import bundle, needed_packages
from legation_protos.v1 import experiments_pb2 as pb
from legation_protos.v1.exchange_pb2 import Terms
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument, choices
from legation_shared.experiments.forms import Form
from legation_shared.experiments.job import MAX_PARAMS_BYTES, Job, check_size
from legation_shared.experiments.params import params_for
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.proposals import Proposal
from legation_shared.experiments.secure.rules import check_secure
from legation_shared.experiments.signatures import sign
from legation_shared.experiments.tensors import pack
from legation_shared.order.determinism import is_guarded, is_marked, refuse_if_guarded
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE
from legation_shared.wire.flow import after
from legation_shared.wire.framing import framed, to_messages

_QUICK_BYTES = 1 << 16  # less than this holds up no ping on any link
_UPLOADED_BYTES = 16 << 20  # larger weights go as a file, whose upload goes on after a cut


def submit(
    connection: Connection, collection: str, name: str | None, work: Work, declared: Declared, settings: dict[str, Any]
) -> str:
    """Checks an experiment, hands it to the director and returns its id. `settings` are the fields of a `Plan`."""
    if settings.get("seed") is None:
        settings = settings | {"seed": secrets.randbits(53)}
    paths = attaching.absolute_paths({} if declared.files is None else declared.files)
    plan = parse(Plan, settings | {"paths": paths})
    key = secrets.token_hex(16)
    for operation, function in work.functions.items():
        if not callable(function):
            raise InvalidArgument(f"The {operation} function is {function!r:.100}; expected a function.")
    plan.check_new(work.datasets)
    _check_determinism(plan, work)
    weights = work.weights.state_dict() if hasattr(work.weights, "state_dict") else work.weights
    form = Form.of(weights)
    params = {} if work.params is None else work.params
    sources: dict[str, str] = {}
    if work.private:
        packed = pack(params)
        names = dict.fromkeys(work.datasets, "")
    else:
        packed = pack_params(params, {} if "call" in work.functions else work.functions)  # each call brings its own
        sources, names = bundle(work.functions)
    fields = {
        "user": connection.identity.name,
        "name": f"{next(iter(work.datasets))}-{key[:8]}" if name is None else name,
        "files": sources,
        "functions": names,
        "datasets": work.datasets,
        "params": b"".join(packed),
        "seed": plan.seed,
        "deterministic": is_guarded(),
        "tensors": form.tensors,
        "torch": form.torch,
        "metadata": form.metadata,
        "ties": form.ties,
        "attachments": attaching.attachments_of(paths),
        "packages": sorted(needed_packages(sources) | ({"torch"} if form.torch else set())),
        "controls": plan.strategy[0] == "Scaffold",
        "collection": collection,
        "purpose": declared.purpose,
        "further_datasets": _names(declared.datasets),
        "roster": dict(declared.roster),
        "private": work.private,
        "compress": "" if work.compress is None else str(work.compress),
    }
    job = parse(Job, fields)
    job.check()
    check_secure(job, plan)
    if job.attachments:
        upload(connection, attaching.contents_of(job.attachments, paths))
    terms = Terms(experiment=key, job=Proposal.of(job).job_checksum(), rounds=plan.rounds, sites=plan.sites)
    signed = sign(connection.identity.key, terms)
    submission = pb.Submission(id=key, plan=plan.to_message(), job=job.to_message(), signed=signed)
    flat = list(form.flatten(weights))
    if form.layout.size > _UPLOADED_BYTES:
        submission.uploaded_weights = _upload_weights(connection, [key.encode(), *flat])
        flat = []
    send(connection, "Submit", submission, [job.params, *flat], connection.patience)
    return key


def _upload_weights(connection: Connection, buffers: list[Buffer]) -> str:
    """Sends the bytes as a file, and returns its SHA-256."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    upload(connection, {digest.hexdigest(): Content(sum(map(len, buffers)), lambda offset: after(offset, buffers))})
    return digest.hexdigest()


def _names(datasets: Any) -> list[str]:
    names = [datasets] if isinstance(datasets, str) else datasets
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f'datasets is {datasets!r:.100}; expected a list of names, such as ["test"].')
    return sorted(set(names))


def send(connection: Connection, method: str, head: Message, content: list[Buffer], patience: float) -> pb.Experiment:
    """Makes a call that takes a message and bytes, and is safe to repeat."""
    buffers = [framed(head), *content]

    def call(channel: Any) -> pb.Experiment:
        found: pb.Experiment = rpc.start_call(channel, EXPERIMENT_SERVICE, method, to_messages(buffers))
        return found

    return connection.director.using(call, patience, uploading=sum(map(len, content)) > _QUICK_BYTES)


def _check_determinism(plan: Plan, work: Work) -> None:
    if work.private:
        refuse_if_guarded("private training draws secret noise", "Submit it outside the guard.")
    for option in ("min_sites", "round_timeout"):
        if getattr(plan, option) is not None:
            refuse_if_guarded(f"{option} makes the result depend on timing", "Leave it out.")
    for operation, function in work.functions.items():
        if is_marked(function) or is_marked(getattr(function, "func", None)):
            refuse_if_guarded(f"the {operation} function is marked non-deterministic", "Submit it outside the guard.")


def pack_params(params: Any, functions: Functions) -> list[Buffer]:
    """Packs params in name order. Refuses those that no function takes, and functions that lack one."""
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise InvalidArgument(f'params is a {type(params).__name__}; expected a dict such as {{"lr": 0.1}}.')
    params = dict(sorted(params.items()))
    known = []
    unused = set(params)
    for operation, function in functions.items():
        given = ["site", "weights"] if operation in ("train", "validate") else ["site"]
        try:
            inspect.signature(function).bind(*given, **params_for(function, params))
        except TypeError as error:
            raise InvalidArgument(
                f"The {operation} function cannot be called with ({', '.join(given)}) and params: {error}."
            ) from None
        unused -= params_for(function, params).keys()
        known += list(inspect.signature(function).parameters)[len(given) :]
    if unused:
        raise InvalidArgument(f'params has "{min(unused)}", which no function takes. {choices(min(unused), known)}')
    packed = pack(params)
    check_size("params", sum(map(len, packed)), MAX_PARAMS_BYTES)
    return packed
