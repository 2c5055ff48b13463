"""The program of a loader process: answers calls to a `LoadedDescriptor`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from legation_envoy.children import meet_parent
from legation_envoy.loading.descriptor import NOT_READING, READING, LoadedDescriptor, Recipe
from legation_shared.encoding import decode, encode
from legation_shared.errors import LegationError
from legation_shared.processes import exit_now
from legation_shared.streams.sites import encode_error
from legation_shared.wire import framing


def main() -> None:
    envoy = meet_parent()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # it ends by being killed

    @contextmanager
    def timing() -> Iterator[None]:
        framing.send(envoy, [READING])
        try:
            yield
        finally:
            framing.send(envoy, [NOT_READING])

    with suppress(ConnectionError):
        descriptor = LoadedDescriptor(Recipe(**decode(framing.receive(envoy))), timing)
        while True:
            method, arguments = decode(framing.receive(envoy))
            try:
                result = getattr(descriptor, method)(*arguments)
                reply = result if method == "read" else encode([result])
            except LegationError as error:
                reply = encode_error(error, cause=True)
            framing.send(envoy, reply)
            del reply
    exit_now(0)


if __name__ == "__main__":
    main()
