"""tf.data service, in plaintext, with its dispatcher and worker in a second process."""

import multiprocessing
import time

from harness import background, rate
from shards import arrays

PREFETCH = 16  # batches; autotuning may claim half the memory in each of the two processes


def _serve(pipe, host):
    import tensorflow as tf

    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.split("://")[1]
    worker = service.WorkerServer(service.WorkerConfig(address, worker_address=f"{host}:%port%"))
    pipe.send(dispatcher.target)
    while worker:
        time.sleep(60)


def served_rate(build, batch, host="localhost", compression=None, seconds=0.4):
    """Samples a second of the endless dataset that `build(tf)` returns."""
    import tensorflow as tf

    ours, theirs = multiprocessing.Pipe()
    with background(_serve, theirs, host):
        distribute = tf.data.experimental.service.distribute("parallel_epochs", ours.recv(), compression=compression)
        batches = build(tf).prefetch(PREFETCH).apply(distribute).prefetch(PREFETCH)
        iterator = iter(batches)
        next(iterator)
        found = rate(iterator, batch, seconds)
        del iterator, batches
        return found


def array_rate(shape, dtype, count, batch):
    """The better of slicing and gathering, both shuffled."""
    x, y = arrays(shape, dtype, count)

    def sliced(tf):
        return tf.data.Dataset.from_tensor_slices((x, y)).shuffle(count).repeat().batch(batch)

    def gathered(tf):
        tx, ty = tf.constant(x), tf.constant(y)
        indices = tf.data.Dataset.range(count).shuffle(count).repeat().batch(batch)
        return indices.map(lambda at: (tf.gather(tx, at), tf.gather(ty, at)))

    return max(served_rate(build, batch) for build in (sliced, gathered))
