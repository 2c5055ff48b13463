"""The ceiling of grpcio under mutual TLS, with Legation's options and ready-made messages."""

import asyncio
import multiprocessing
from contextlib import contextmanager
from datetime import timedelta

import grpc
from harness import background, rate

from legation_shared.identity import certificates
from legation_shared.identity.home import Identity
from legation_shared.identity.principal import DIRECTOR
from legation_shared.processes import keep_freed_memory
from legation_shared.wire import rpc

MESSAGE_BYTES = 2_000_000


def _serve(identity, pipe):
    async def flood(request, context):
        while True:
            await context.write(message)

    async def main():
        server = grpc.aio.server(options=rpc.OPTIONS)
        handlers = {"Flood": grpc.unary_stream_rpc_method_handler(flood)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Bare", handlers)])
        pair = identity.key.encode(), identity.certificate.encode()
        pipe.send(
            server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair], identity.ca.encode(), True))
        )
        await server.start()
        await server.wait_for_termination()

    message = b"x" * MESSAGE_BYTES
    keep_freed_memory()
    asyncio.run(main())


@contextmanager
def _channel():
    keep_freed_memory()
    ca = certificates.new_authority(key := certificates.new_key())
    certificate = certificates.issue(
        ca, key, DIRECTOR, certificates.public_half(own := certificates.new_key()), timedelta(1)
    )
    identity = Identity(*DIRECTOR, own, certificate, ca, None)
    ours, theirs = multiprocessing.Pipe()
    with background(_serve, identity, theirs), rpc.dial(identity, f"127.0.0.1:{ours.recv()}", DIRECTOR) as channel:
        yield channel


def bytes_a_second():
    with _channel() as channel:
        return rate(channel.unary_stream("/Bare/Flood")(b""), MESSAGE_BYTES)
