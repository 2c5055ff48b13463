"""Flower's `start_server` in plaintext, without checkpoints, with no-op training."""

import logging
import multiprocessing
import socket
import statistics
import time
from contextlib import ExitStack

import numpy as np
from harness import background, peaks
from shards import model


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

    class Idle(flwr.client.NumPyClient):
        def fit(self, parameters, config):
            return parameters, 1, {}

    logging.getLogger("flwr").setLevel(logging.ERROR)
    options = {"insecure": True, "grpc_max_message_length": 2**31 - 1, "max_retries": None}
    flwr.client.start_client(server_address=address, client=Idle().to_client(), **options)


def round_rate(sites, size, tensors, rounds, strategy=("FedAvg", {})):
    """Rounds a second, and the server's peak megabytes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    ours, theirs = multiprocessing.Pipe()
    with ExitStack() as stack:
        server = stack.enter_context(background(_server, address, sites, size, tensors, rounds, strategy, theirs))
        for _ in range(sites):
            stack.enter_context(background(_client, address))
        with peaks(server.pid) as memory:
            if not ours.poll(300):
                raise TimeoutError("Flower did not finish")
            return ours.recv(), memory[0]
