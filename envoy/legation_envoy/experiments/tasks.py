"""Runs an experiment's functions in a worker, and puts what they return in the form that travels."""

import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from legation_envoy.experiments.controls import Correction
from legation_envoy.experiments.importing import load_source
from legation_envoy.experiments.site import Site
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.encoding import Buffer, decode, raw_bytes
from legation_shared.errors import InvalidArgument, LegationError, SourceError
from legation_shared.experiments import metrics
from legation_shared.experiments.blobs import MemoryBlob
from legation_shared.experiments.job import MAX_TEXT, Job
from legation_shared.experiments.params import params_for
from legation_shared.experiments.quantising import rounded
from legation_shared.experiments.tensors import pack, unpack
from legation_shared.order.determinism import begin_task
from legation_shared.order.generators import seed_globals_secretly
from legation_shared.order.permutation import derive_seed

_KEPT = "\0legation"  # marks a stored state that also holds Legation's own values


class Response(NamedTuple):
    reply: pb.WorkerReply
    content: Sequence[Buffer] = ()


class Tasks:
    def __init__(self, job: Job, site: Site, code: Path) -> None:
        self._job, self._site, self._code = job, site, code
        self._kept: dict[str, Any] = {}  # beside site.state: the control variate, rounding errors, and the AUCs' scores

    def load(self) -> Response:
        try:
            self._module = load_source(self._job.files, self._code, derive_seed(self._job.seed))
            if self._job.torch:
                import torch  # noqa: F401 (the weights come as tensors)
        except SourceError as error:
            return _problem(str(error))
        except ModuleNotFoundError as error:
            return _problem(f'The package "{error.name}" is not installed. Ask the site\'s operator.')
        except BaseException as error:
            return self._raised(error)
        return Response(pb.WorkerReply(ready=True))

    def run(self, task: pb.Task, state: Buffer, parts: list[memoryview], draws: bytes) -> Response:
        site = self._site
        try:
            self._restore(state)
            if task.operation == "rank":
                return self._response(pb.Answer(), self._counts(parts))
            result = self._call(task, parts, draws)
            examples = site._source(site._default).length if task.operation in ("train", "validate") else 0
        except BaseException as error:
            return self._raised(error)
        try:
            return self._response(*self._answer(task, result, examples))
        except InvalidArgument as error:
            return _problem(str(error))
        except Exception as error:
            return self._raised(error)

    def _restore(self, state: Buffer) -> None:
        stored = unpack(state) if state else {}
        if isinstance(stored, dict) and _KEPT in stored:
            self._site.state, self._kept = stored["state"], stored[_KEPT]
        else:
            self._site.state, self._kept = stored, {}
        self._site._saved = {}
        self._site._correction = None

    def _call(self, task: pb.Task, parts: list[memoryview], draws: bytes) -> Any:
        job, site = self._job, self._site
        site.round, site.rounds = task.round, task.rounds
        site.seed = derive_seed(job.seed, site.name, task.round) % 2**32
        site._default = job.datasets[task.operation]
        params = unpack(parts[0] if task.operation == "call" else job.params)
        arguments = [job.form.weights(parts[0])] if task.operation in ("train", "validate") else []
        if job.compress and task.operation == "train":
            self._given = MemoryBlob.of(parts[0])  # a copy, as the function may change them in place
        if job.controls and task.operation == "train":
            kept = self._kept["control"] if self._kept.get("cohort") == task.cohort else None
            site._correction = Correction(job.form, parts[0], parts[1], kept)
        begin_task(derive_seed(job.seed, site.name, task.round, task.operation))
        seed_globals_secretly(draws)
        function = getattr(self._module, job.functions[task.operation])
        return function(site, *arguments, **params_for(function, params))

    def _answer(self, task: pb.Task, result: Any, examples: int) -> tuple[pb.Answer, list[list[Buffer]]]:
        if task.operation in ("run", "call"):
            return pb.Answer(), [pack(result)]
        if task.operation == "validate":
            return self._scores(result, examples), []
        weights, given = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        answer = self._scores(given, examples)
        parts = [self._job.form.flatten(weights)]
        if self._job.compress:
            parts[0] = self._rounded(parts[0])
        if correction := self._site._correction:
            metrics.check_examples("train", answer.examples)
            change, control = correction.finish(weights, answer.examples)
            self._kept |= {"control": control, "cohort": task.cohort}
            parts.append(change)
        return answer, parts

    def _rounded(self, trained: list[Buffer]) -> list[Buffer]:
        """The trained weights with their change rounded. What that leaves out is kept for the next round."""
        errors = MemoryBlob.of(self._kept["errors"]) if "errors" in self._kept else None
        blocks = list(rounded(self._job.form.layout, self._given, MemoryBlob.of(b"".join(trained)), errors))
        self._kept["errors"] = b"".join(error for _, left_out in blocks for error in left_out)
        return [block for block, _ in blocks]

    def _scores(self, given: Any, examples: int) -> pb.Answer:
        if not isinstance(given, Mapping):
            raise InvalidArgument(f'The metrics are a {type(given).__name__}; expected a dict such as {{"loss": 0.3}}.')
        named = {_sendable(str(name)): value for name, value in given.items()}
        count = metrics.to_message("num_examples", named.pop("num_examples", examples)).value
        self._kept.pop("scores", None)
        if scores := {name: value.keys for name, value in named.items() if isinstance(value, metrics.AUC)}:
            self._kept["scores"] = scores
        return pb.Answer(examples=count, metrics=[metrics.to_message(name, value) for name, value in named.items()])

    def _counts(self, parts: list[memoryview]) -> list[list[Buffer]]:
        """For each AUC that the first part names, its counts between the edges in a later part."""
        none = [np.empty(0, np.uint64)] * 2
        counts: list[list[Buffer]] = []
        for name, edges in zip(decode(parts[0]), parts[1:], strict=True):
            keys = self._kept["scores"].get(name, none)
            counts.append([raw_bytes(metrics.counts_between(keys, np.frombuffer(edges, np.uint64)))])
        return counts

    def _response(self, answer: pb.Answer, parts: list[list[Buffer]]) -> Response:
        site = self._site
        stored = {_KEPT: self._kept, "state": site.state} if self._kept else site.state
        try:
            state = pack(stored) if stored else []
        except LegationError as error:
            raise InvalidArgument(f"site.state cannot be kept. {error}") from None
        answer.sizes.extend(sum(map(len, part)) for part in parts)
        saved = [pb.WorkerReply.Saved(name=name, size=len(data)) for name, data in site._saved.items()]
        reply = pb.WorkerReply(answer=answer, state_size=sum(map(len, state)), saved=saved)
        return Response(reply, [*state, *site._saved.values(), *(buffer for part in parts for buffer in part)])

    def _raised(self, error: BaseException) -> Response:
        """With the researcher's own frames only."""
        message = "".join(traceback.format_exception_only(error)).strip()
        raised = pb.WorkerReply.Raised(type=type(error).__name__, message=_sendable(message[:MAX_TEXT]))
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename.startswith(f"{self._code}/"):
                path = frame.filename.removeprefix(f"{self._code}/")
                raised.frames.add(path=path, line=frame.lineno or 0, function=frame.name)
        return Response(pb.WorkerReply(raised=raised))


def _problem(text: str) -> Response:
    return Response(pb.WorkerReply(problem=_sendable(text)))


def _sendable(text: str) -> str:
    """Without lone surrogates, as from a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
