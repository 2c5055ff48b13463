"""Flower's SecAgg+ over pipes, with one process for each site. That spares it its SuperLink, which polls every 3 s."""

import logging
import multiprocessing
import os
import pickle
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

from shards import model, moved


def _prepare():
    from flwr.supercore.task_identity import TaskIdentity

    logging.getLogger("flwr").setLevel(logging.ERROR)
    for name in ("run_id", "task_id", "node_id"):
        setattr(TaskIdentity, name, 1)


def _serve(connection, node):
    from flwr.app import Context, RecordDict
    from flwr.client import NumPyClient
    from flwr.client.mod import secaggplus_mod
    from flwr.clientapp import ClientApp

    class Unchanged(NumPyClient):
        def fit(self, parameters, config):
            return [moved(array, os.getpid()) for array in parameters], 100, {}

    _prepare()
    app = ClientApp(client_fn=lambda context: Unchanged().to_client(), mods=[secaggplus_mod])
    state = Context(1, node, {}, RecordDict(), {})
    while True:
        answer = app(pickle.loads(connection.recv_bytes()), state)
        connection.send_bytes(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))


def round_ms(sites, size, rounds):
    """The median, without the first round."""
    from flwr.app import Context, RecordDict
    from flwr.common import ndarrays_to_parameters
    from flwr.server import LegacyContext, ServerConfig
    from flwr.server.strategy import FedAvg
    from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

    _prepare()
    starter, connections, processes, clock = multiprocessing.get_context("spawn"), {}, [], []
    for node in range(10, 10 + sites):
        connections[node], other_end = starter.Pipe()
        processes.append(starter.Process(target=_serve, args=(other_end, node)))
        processes[-1].start()

    def exchange(message):
        connection = connections[message.metadata.dst_node_id]
        connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        return pickle.loads(connection.recv_bytes())

    strategy = FedAvg(
        initial_parameters=ndarrays_to_parameters(list(model(size).values())),
        evaluate_fn=lambda *_: clock.append(time.perf_counter()),
        fraction_evaluate=0,
        min_fit_clients=sites,
        min_available_clients=sites,
    )
    state = LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(num_rounds=rounds), strategy)
    try:
        with ThreadPoolExecutor(sites) as threads:
            grid = SimpleNamespace(
                run=SimpleNamespace(run_id=1),
                get_node_ids=lambda: list(connections),
                send_and_receive=lambda messages, timeout=None: list(threads.map(exchange, messages)),
            )
            DefaultWorkflow(fit_workflow=SecAggPlusWorkflow(sites, sites // 2 + 1))(grid, state)
    finally:
        for process in processes:
            process.kill()
    return 1000 * statistics.median(later - earlier for earlier, later in pairwise(clock[1:]))
