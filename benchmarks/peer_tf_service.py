"""tf.data service, in plaintext, with its dispatcher and worker in a second process."""

import itertools
import multiprocessing
import time

import numpy as np
from harness import background, rate
from shards import arrays, audio

from legation_shared.streams.source import BLOCK_BYTES

PREFETCH = 16  # batches; autotuning may claim half the memory in each of the two processes


def _serve(pipe, host, workers):
    import tensorflow as tf

    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.split("://")[1]
    config = service.WorkerConfig(address, worker_address=f"{host}:%port%")
    running = [service.WorkerServer(config) for _ in range(workers)]
    pipe.send(dispatcher.target)
    while running:
        time.sleep(60)


def served_rate(build, batch, host="localhost", compression=None, seconds=0.4, cut=None, workers=1):
    """Samples a second of the endless dataset that `build(tf)` returns. `cut` makes batches of each element."""
    import tensorflow as tf

    ours, theirs = multiprocessing.Pipe()
    with background(_serve, theirs, host, workers):
        distribute = tf.data.experimental.service.distribute("parallel_epochs", ours.recv(), compression=compression)
        elements = build(tf).prefetch(PREFETCH).apply(distribute).prefetch(PREFETCH)
        iterator = itertools.chain.from_iterable(map(cut, elements)) if cut else iter(elements)
        next(iterator)
        found = rate(iterator, batch, seconds)
        del iterator, elements
        return found


def _shuffled(tf, count, size):
    """Endless indices, `size` at a time. As in Legation, an epoch is shuffled at once, which is faster."""

    def epoch(_):
        order = tf.random.shuffle(tf.range(count))
        return tf.reshape(order[: count // size * size], [-1, size])

    return tf.data.Dataset.range(1).repeat().map(epoch).unbatch()


def gathering(x, y, size):
    """Builds shuffled elements of that many samples. This is faster than slicing the arrays into a dataset."""

    def build(tf):
        tx, ty = tf.constant(x), tf.constant(y)
        return _shuffled(tf, len(x), size).map(lambda at: (tf.gather(tx, at), tf.gather(ty, at)))

    return build


def block_length(x, batch):
    """The samples in as many whole batches as Legation asks for at once."""
    return max(min(BLOCK_BYTES // x[0].nbytes, len(x)) // batch, 1) * batch


def array_rate(data, batch):
    """With one batch in each element, as it is usually written."""
    return served_rate(gathering(*arrays(*data), batch), batch)


def block_rate(data, batch):
    """With elements as large as Legation's requests, which NumPy then cuts into batches."""

    def cut(element):
        xs, ys = (field.numpy() for field in element)
        return [(xs[at : at + batch], ys[at : at + batch]) for at in range(0, len(xs), batch)]

    x, y = arrays(*data)
    return served_rate(gathering(x, y, block_length(x, batch)), batch, cut=cut)


def audio_rate(count, batch):
    waves = [wave for wave, _ in audio(count)]

    def build(tf):
        whole = tf.RaggedTensor.from_row_lengths(np.concatenate(waves), list(map(len, waves)))
        batches = _shuffled(tf, count, batch).map(lambda at: tf.gather(whole, at))
        return batches.map(lambda rows: (rows.values, rows.row_splits))

    return served_rate(build, batch)
