"""Flower's `start_server` in plaintext, without checkpoints, with training that only moves each weight."""

import logging
import multiprocessing
import os
import socket
import statistics
import time
from contextlib import ExitStack

import numpy as np
from harness import background, peaks
from shards import model, moved


def _server(address, sites, size, tensors, rounds, strategy, pipe):
    import flwr

    logging.getLogger("flwr").setLevel(logging.ERROR)
    times = []
    name, options = strategy
    chosen = getattr(flwr.server.strategy, name)(
        fraction_evaluate=0,
        min_fit_clients=sites,
        min_available_clients=sites,
        initial_parameters=flwr.common.ndarrays_to_parameters(list(model(size, tensors).values())),
        evaluate_fn=lambda *_: times.append(time.perf_counter()),
        **options,
    )
    config = flwr.server.ServerConfig(num_rounds=rounds)
    flwr.server.start_server(server_address=address, config=config, strategy=chosen, grpc_max_message_length=2**31 - 1)
    pipe.send(1 / statistics.mean(np.diff(times)[1:]))  # the first round includes connecting
    time.sleep(60)


def _client(address):
    import flwr

    class Moving(flwr.client.NumPyClient):
        def fit(self, parameters, config):
            return [moved(array, os.getpid()) for array in parameters], 1, {}

    logging.getLogger("flwr").setLevel(logging.ERROR)
    options = {"insecure": True, "grpc_max_message_length": 2**31 - 1, "max_retries": None}
    flwr.client.start_client(server_address=address, client=Moving().to_client(), **options)


def round_rate(sites, size, tensors, rounds, strategy=("FedAvg", {}), hosts=("127.0.0.1", "127.0.0.1")):
    """Rounds a second, and the server's peak megabytes. `hosts` are where it listens, and what clients dial."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address, dialled = (f"{host}:{probe.getsockname()[1]}" for host in hosts)
    ours, theirs = multiprocessing.Pipe()
    with ExitStack() as stack:
        server = stack.enter_context(background(_server, address, sites, size, tensors, rounds, strategy, theirs))
        for _ in range(sites):
            stack.enter_context(background(_client, dialled))
        with peaks(server.pid) as memory:
            if not ours.poll(300):
                raise TimeoutError("Flower did not finish")
            return ours.recv(), memory[0]
