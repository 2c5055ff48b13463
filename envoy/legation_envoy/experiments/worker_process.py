"""The program of a worker: imports approved code and runs its tasks. It holds no key and uses no gRPC."""

import itertools
import os
import socket
import time
import traceback
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.children import meet_parent
from legation_envoy.experiments.importing import load_source, write_source
from legation_envoy.experiments.site import Site
from legation_shared.data.samples import to_array
from legation_shared.encoding import Buffer, decode, encode
from legation_shared.errors import InvalidArgument, LegationError, SourceError
from legation_shared.experiments.job import MAX_TEXT, Job, Reply, Task
from legation_shared.experiments.params import params_for
from legation_shared.experiments.tensors import pack, unpack
from legation_shared.experiments.weights import Layout
from legation_shared.files import is_disk_full
from legation_shared.order.determinism import begin_task, guaranteed_determinism
from legation_shared.order.generators import seed_globals_secretly
from legation_shared.order.permutation import derive_seed
from legation_shared.processes import exit_now
from legation_shared.wire import framing

Answer = tuple[Reply, bytes, Iterable[Buffer]]  # with the new site.state and the content


class Tasks:
    def __init__(self, job: Job, site: Site, code: Path) -> None:
        self._job, self._site, self._code, self._layout = job, site, code, Layout(job.tensors)

    def load(self) -> Reply:
        try:
            self._module = load_source(self._job.files, self._code, derive_seed(self._job.seed))
            if self._job.torch:
                import torch  # noqa: F401 (the weights come as tensors)
        except SourceError as error:
            return Reply("failed", text=str(error))
        except ModuleNotFoundError as error:
            return Reply("failed", text=f'The package "{error.name}" is not installed. Ask the site\'s operator.')
        except BaseException as error:
            return self._raised(error)
        return Reply("ready")

    def run(self, task: Task, state: bytes, draws: bytes, data: memoryview) -> Answer:
        job, site = self._job, self._site
        site.round, site.seed = task.round, derive_seed(job.seed, site.name, task.round) % 2**32
        site._default = job.datasets[task.phase]
        try:
            site.state, params = unpack(state) if state else {}, unpack(job.params)
            arguments = [] if task.phase == "run" else [self._layout.unflatten(data, job.torch, job.metadata)]
            begin_task(derive_seed(job.seed, site.name, task.round, task.phase))
            seed_globals_secretly(draws)
            function = getattr(self._module, job.functions[task.phase])
            result = function(site, *arguments, **params_for(function, params))
            size = 0 if task.phase == "run" else site._source(site._default).length
        except BaseException as error:
            return self._raised(error), b"", ()
        try:
            return self._answer(task, result, size)
        except InvalidArgument as error:
            return Reply("failed", text=str(error)), b"", ()
        except Exception as error:
            return self._raised(error), b"", ()

    def _answer(self, task: Task, result: Any, examples: int) -> Answer:
        try:
            state = b"".join(pack(self._site.state)) if self._site.state else b""
        except LegationError as error:
            raise InvalidArgument(f"site.state cannot be kept. {error}") from None
        if task.phase == "run":
            content = pack(result)
            return Reply("done", sum(map(len, content))), state, content
        if task.phase == "validate":
            return Reply("done", 0, _metrics(result, examples)), state, ()
        weights, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        return Reply("done", self._layout.size, _metrics(metrics, examples)), state, self._layout.flatten(weights)

    def _raised(self, error: BaseException) -> Reply:
        """The type and the researcher's own frames hold no site data. The message may."""
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(f"{self._code}/")]
        shown = "".join(traceback.StackSummary.from_list(frames).format()).replace(f"{self._code}/", "")
        message = "".join(traceback.format_exception_only(error)).strip()
        return Reply("failed", text=f"{type(error).__name__} was raised.\n{shown}".rstrip(), private=message[:MAX_TEXT])


def _metrics(given: Any, examples: int) -> dict[str, float]:
    if not isinstance(given, Mapping):
        raise InvalidArgument(f'The metrics are a {type(given).__name__}; expected a dict such as {{"loss": 0.3}}.')
    metrics = {"num_examples": float(examples)}
    for name, value in given.items():
        array = to_array(value)
        if array.size != 1 or not np.can_cast(array.dtype, np.float64):
            raise InvalidArgument(f'The metric "{name}" is a {type(value).__name__}; expected one number.')
        metrics[str(name)] = float(array.item())
    return metrics


def _write_code(envoy: socket.socket, job: Job, folder: Path) -> None:
    """While the disk is full, tells the envoy so and tries again."""
    stalled = False
    while True:
        try:
            write_source(job.files, folder)
            break
        except OSError as error:
            if not is_disk_full(error):
                raise
        if not stalled:
            framing.send(envoy, encode((vars(Reply("stalled", text="disk")), b"")))
            stalled = True
        time.sleep(0.25)
    if stalled:
        framing.send(envoy, encode((vars(Reply("stalled")), b"")))


def _serve(envoy: socket.socket) -> None:
    fields, name, device = decode(framing.receive(envoy))
    job, folder = Job(**fields), Path.cwd()
    _write_code(envoy, job, folder / "code")
    tasks = Tasks(job, Site(name, device, str(folder / "data")), folder / "code")
    process, held = os.getpid(), framing.blank(0)
    with guaranteed_determinism() if job.deterministic else nullcontext():
        answer: Answer = tasks.load(), b"", ()
        while os.getpid() == process:  # a child that the task forked must not answer too
            framing.send(envoy, itertools.chain(encode((vars(answer[0]), answer[1])), answer[2]))
            del answer
            fields, state, draws = decode(framing.receive(envoy))
            task = Task(**fields)
            data = held if task.reuse else framing.fill(envoy, framing.blank(task.size))
            held = np.array(data).data if task.phase == "validate" else framing.blank(0)
            answer = tasks.run(task, state, draws, data)
            del data


if __name__ == "__main__":
    with suppress(ConnectionError):
        _serve(meet_parent())
    exit_now(0)
