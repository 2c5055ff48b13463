"""A link with a rate and a delay, within a network namespace.

What is sent to FAR comes back after the delay, as if from FAR and to NEAR. So a server at NEAR is reached over the link
by dialling FAR. All connections share the rate, in both directions.
"""

import collections
import contextlib
import ctypes
import fcntl
import os
import select
import struct
import subprocess
import time

from harness import background

NEAR, FAR = "10.78.0.1", "10.78.0.2"
_NEW_NETWORK = 0x40000000  # CLONE_NEWNET


def tun(name):
    end = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(end, 0x400454CA, struct.pack("16sH22x", name.encode(), 0x1001))  # TUNSETIFF: bare IP packets
    return end


def delay(ends, seconds, passed):
    """Holds each packet, for ever. `passed(end, packet)` gives where it then goes, and what."""
    held = collections.deque()
    while True:
        for end in select.select(ends, [], [], max(0, held[0][0] - time.monotonic()) if held else None)[0]:
            with contextlib.suppress(OSError):
                while True:
                    held.append((time.monotonic() + seconds, *passed(end, os.read(end, 65536))))
        while held and held[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):
                os.write(*held.popleft()[1:])


def _turned_round(end, packet):
    """Swapping the two addresses leaves the checksums right."""
    return end, b"".join([packet[:12], packet[16:20], packet[12:16], memoryview(packet)[20:]])


def _mirror(round_trip):
    delay([tun("shaped")], round_trip / 2, _turned_round)


@contextlib.contextmanager
def shaped_link(megabits, round_trip=0.02):
    """Moves this process, and those that it then starts, to a namespace with no way out. It needs root."""
    if ctypes.CDLL(None).unshare(_NEW_NETWORK):
        raise PermissionError("making a network namespace is not permitted here")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    for command in (
        "ip link set lo up",
        "ip tuntap add shaped mode tun",
        "ip link set shaped up mtu 32000 txqueuelen 10000",
        f"ip address add {NEAR}/24 dev shaped",
        f"tc qdisc add dev shaped root tbf rate {megabits}mbit burst 256k latency 200ms",
    ):
        subprocess.run(command.split(), check=True)
    with background(_mirror, round_trip):
        yield
