"""Runs the tasks of a private job in a worker. Only noised values, and the dataset's size, come out."""

import traceback

import numpy as np
import torch
from torch import Tensor

from legation_envoy.experiments.site import Site
from legation_envoy.experiments.tasks import Response
from legation_envoy.private.accounting import noise_for
from legation_envoy.private.randomness import Secret
from legation_envoy.private.records import Records
from legation_envoy.private.sgd import PrivateModel
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import MAX_TEXT, Job
from legation_shared.experiments.private import fields_of, parse_private
from legation_shared.experiments.tensors import to_tensor, unpack

_VALIDATED_BYTES = 16 << 20  # read at once
_MOST_VALIDATED = 4096  # records, likewise


class PrivateTasks:
    def __init__(self, job: Job, site: Site) -> None:
        self._job, self._site, self._private = job, site, parse_private(job.private)

    def load(self) -> Response:
        """Does all that can fail without reading a record, and so before anything is charged."""
        job, private = self._job, self._private
        try:
            self._sources = {operation: self._site._source(name) for operation, name in job.datasets.items()}
            for name in job.datasets.values():
                self._check_dataset(name)
            constants = {name: to_tensor(array) for name, array in unpack(job.params, torch=False).items()}
            zeros = np.zeros(job.form.layout.size, np.uint8).data
            self._model = PrivateModel(private, constants, self._weights(zeros), self._site.device)
            self._rate = min(1, private.batch_size / self._sources["train"].length)
            self._noise = noise_for(private, self._rate)
        except InvalidArgument as error:
            return Response(pb.WorkerReply(problem=str(error)))
        except Exception as error:
            return _raised(error)
        return Response(pb.WorkerReply(ready=True))

    def _check_dataset(self, name: str) -> None:
        survey = self._site._survey(name)
        if not survey.length:
            raise InvalidArgument(f'The dataset "{name}" is empty here. Leave the site out with sites=[...].')
        if fields_of(survey.structure, name) != self._private.fields:
            raise InvalidArgument(
                f'The records of "{name}" here have other shapes or types than the model was traced for.'
            )

    def _weights(self, data: Buffer) -> dict[str, Tensor]:
        return {name: to_tensor(array) for name, array in self._job.form.layout.unflatten(data).items()}

    def run(self, task: pb.Task, state: Buffer, parts: list[memoryview], draws: bytes) -> Response:
        """Runs a task with a secret of its own. The envoy sees to it that only one run's result ever leaves."""
        secret = Secret()
        source = self._sources[task.operation]
        size = source.length
        records = Records(source, self._private.fields)
        weights = self._weights(parts[0])
        torch.manual_seed(secret.seed())
        try:
            if task.operation == "validate":
                total = self._validate(records, size, weights, secret)
                score = pb.Metric(name=self._private.metric, value=total / size)
                return Response(pb.WorkerReply(answer=pb.Answer(examples=size, metrics=[score])))
            drawn = ((secret.sample(size, self._rate), secret.seed()) for _ in range(self._private.steps))
            trained = self._model.train(
                weights, records.batches(drawn), size * self._rate, self._noise.training, secret
            )
        except Exception as error:
            return _raised(error)
        if unusable := self._model.take_unusable():  # output goes only to the site's log, and to users who may stream
            print(f"{unusable:,} of the records drawn counted as zero, for a label out of range or a loss that is NaN.")
        answer = pb.Answer(examples=size, sizes=[self._job.form.layout.size])
        return Response(pb.WorkerReply(answer=answer), list(self._job.form.layout.flatten(trained)))

    def _validate(self, records: Records, size: int, weights: dict[str, Tensor], secret: Secret) -> float:
        _, sample_shape = self._private.fields[0]
        sample_bytes = 4 * int(np.prod(sample_shape))  # as float32
        length = max(1, min(_MOST_VALIDATED, _VALIDATED_BYTES // sample_bytes))
        everyone = ((np.arange(start, min(start + length, size)), secret.seed()) for start in range(0, size, length))
        return self._model.validate(weights, records.batches(everyone), self._noise.validation, secret)


def _raised(error: Exception) -> Response:
    message = "".join(traceback.format_exception_only(error)).encode(errors="replace").decode()
    return Response(pb.WorkerReply(raised=pb.WorkerReply.Raised(type=type(error).__name__, message=message[:MAX_TEXT])))
