"""What a reader gets of an experiment."""

import hashlib

from legation_director.experiments.record import Record
from legation_director.experiments.store import Store
from legation_protos.v1 import experiments_pb2 as pb
from legation_shared.errors import NotFound
from legation_shared.experiments.blobs import Blob, MemoryBlob, spans
from legation_shared.experiments.job import listing


def part_of(record: Record, request: pb.FetchRequest, reader: str, store: Store) -> tuple[pb.Fetched, Blob]:
    """The message, and the bytes that follow it."""
    nothing = MemoryBlob(0)
    match request.part:
        case pb.FetchRequest.SETTINGS:
            job = record.job()
            fetched = pb.Fetched(sizes=[len(job.params)], plan=record.plan.to_message(), job=job.to_message())
            return fetched, MemoryBlob.of(job.params)
        case pb.FetchRequest.METRICS:
            return pb.Fetched(metrics=store.metrics(record)), nothing
        case pb.FetchRequest.LOG:
            events = [
                pb.Fetched.Event(time=at, text=told(record, reader, *texts)) for at, *texts in store.events(record)
            ]
            return pb.Fetched(events=events), nothing
        case pb.FetchRequest.WEIGHTS:
            return weights_of(record, request.which)
        case pb.FetchRequest.RESULTS:
            if not record.progress.round or record.progress.answered:
                raise NotFound(f'Experiment "{record.name}" has no results of a call.')
            sizes, results = record.results()
            return pb.Fetched(sizes=sizes, round=record.progress.round), results
        case pb.FetchRequest.SOURCE:
            return pb.Fetched(source=listing(record.job().files)), nothing
    raise NotFound("This director does not know the part that was asked for. Install the same release everywhere.")


def starts_as_held(blob: Blob, request: pb.FetchRequest) -> bool:
    """Tells whether the caller's bytes are the first of these. A later round may have become the last one since."""
    digest = hashlib.sha256()
    for span in spans(min(request.held_size, blob.size)):
        digest.update(blob.read(*span))
    return digest.digest() == request.held_sha256


def told(record: Record, reader: str, text: str, private: str) -> str:
    """Adds the private text for the experiment's own user, as a site lets it out for nobody else."""
    return f"{text}\n{private}" if private and reader == record.user else text


def weights_of(record: Record, which: str) -> tuple[pb.Fetched, Blob]:
    plan, progress = record.plan, record.progress
    if which == "best" and not progress.best_round:
        why = "no round has a score" if plan.best else 'it was submitted without best=("metric", "max")'
        raise NotFound(f'Experiment "{record.name}" has no best weights: {why}.')
    named = {"last": progress.round, "best": progress.best_round}
    is_number = which.isascii() and which.isdigit() and len(which) < 10
    number = int(which) if is_number else named.get(which)
    if progress.results:
        raise NotFound(f'Experiment "{record.name}" is made of calls, so it has no weights.')
    if number is None or not record.has_weights(number):
        raise NotFound(
            f'Experiment "{record.name}" has no weights {which!r:.100}. Ask for "last", "best", 0 for the first, or '
            f"the number of one of the last {plan.keep_rounds} round(s); keep_rounds= keeps more."
        )
    weights = record.weights(number)
    return pb.Fetched(sizes=[weights.size], round=number, form=record.form.to_message()), weights
