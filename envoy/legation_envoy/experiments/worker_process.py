"""The program of a worker: imports approved code and runs its tasks. It holds no key and uses no gRPC."""

import gc
import logging
import os
import socket
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from legation_envoy.children import meet_parent
from legation_envoy.experiments.importing import write_source
from legation_envoy.experiments.site import Site
from legation_envoy.experiments.tasks import Tasks
from legation_envoy.sandbox.caps import submit_to_caps
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.experiments.job import Job
from legation_shared.files import is_disk_full
from legation_shared.order.determinism import guaranteed_determinism
from legation_shared.processes import exit_now
from legation_shared.wire.framing import blank, fill, framed, receive, send, unframed

if TYPE_CHECKING:
    from legation_envoy.private.tasks import PrivateTasks

_RETRY_SECONDS = 0.25


def _write_code(envoy: socket.socket, job: Job, folder: Path) -> None:
    """Writes the job's source. While the disk is full, tells the envoy so and tries again."""
    stalled = False
    while True:
        try:
            write_source(job.files, folder)
            break
        except OSError as error:
            if not is_disk_full(error):
                raise
        if not stalled:
            send(envoy, [framed(pb.WorkerReply(stalled=True))])
            stalled = True
        time.sleep(_RETRY_SECONDS)
    if stalled:
        send(envoy, [framed(pb.WorkerReply(stalled=False))])


def _tasks(envoy: socket.socket, job: Job, site: Site, code: Path) -> "Tasks | PrivateTasks":
    if job.private:
        gc.disable()  # it would walk PyTorch's modules again and again as they load
        from legation_envoy.private.tasks import PrivateTasks

        gc.freeze()
        gc.enable()
        return PrivateTasks(job, site)
    _write_code(envoy, job, code)
    return Tasks(job, site, code)


def _serve(envoy: socket.socket) -> None:
    folder = Path.cwd()
    start = unframed(pb.WorkerStart, receive(envoy))
    if start.HasField("caps"):
        submit_to_caps(envoy, start.caps)
    job = Job.from_message(start.job, bytes(fill(envoy, blank(start.job.params_size))))
    tasks = _tasks(envoy, job, Site(start.site, start.device, folder, job.attachments), folder / "code")
    process = os.getpid()
    validated = blank(0)
    with guaranteed_determinism() if job.deterministic else nullcontext():
        response = tasks.load()
        while os.getpid() == process:  # a child that the task forked must not answer too
            send(envoy, [framed(response.reply), *response.content])
            del response
            order = unframed(pb.WorkerTask, receive(envoy))
            task = order.task
            state = fill(envoy, blank(order.state_size))
            parts = [validated] if task.reuse else []
            parts += [fill(envoy, blank(size)) for size in task.sizes[len(parts) :]]
            if task.operation != "rank":  # a copy, as validate may change what it is given
                validated = np.array(parts[0]).data if task.operation == "validate" else blank(0)
            draws = unframed(pb.WorkerDraws, receive(envoy))
            response = tasks.run(task, state, parts, draws.secret)
            del state, parts


if __name__ == "__main__":
    logging.lastResort = logging.StreamHandler()  # so that a logger's own level decides what is printed
    with suppress(ConnectionError):
        _serve(meet_parent())
    exit_now(0)
