"""Slow links, and several hosts on this machine: network namespaces joined by a bridge, with no way out."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter

from support import until


def can_make_hosts():
    tools = all(map(shutil.which, ("ip", "unshare", "nsenter")))
    probe = ["unshare", "--net", "--mount", "ip", "link", "add", "bridge0", "type", "bridge"]
    return tools and subprocess.run(probe, capture_output=True).returncode == 0


class Network:
    """Each host knows the others by name."""

    def __init__(self, folder, names):
        self._holders = {}
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        self._hosts_file = folder / "hosts"
        self._hosts_file.write_text("127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in self.addresses.items()))
        for name in ("switch", *names):
            holder = self._holders[name] = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
            until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))  # noqa: B023
            self.ip(name, "link set lo up")
        self.ip("switch", "link add bridge0 up type bridge")
        for name, address in self.addresses.items():
            self.ip("switch", f"link add name {name} up master bridge0 type veth peer name eth0 netns {self.pid(name)}")
            self.ip(name, f"address add {address}/24 dev eth0")
            self.ip(name, "link set eth0 up")

    def pid(self, name):
        return self._holders[name].pid

    def ip(self, name, command):
        subprocess.run(["nsenter", "-t", str(self.pid(name)), "-n", "ip", *command.split()], check=True)

    def on(self, name):
        """A prefix that runs a command on that host, under the same process id."""
        script = f'mount --bind {self._hosts_file} /etc/hosts && exec "$@"'
        return ["nsenter", "-t", str(self.pid(name)), "-n", "unshare", "--mount", "sh", "-c", script, "-"]

    def connect(self, name, connected):
        """Cut off, a host's packets vanish without a word."""
        self.ip("switch", f"link set dev {name} {'master bridge0' if connected else 'nomaster'}")

    def close(self):
        for holder in self._holders.values():
            holder.communicate()


class Relay:
    """Passes TCP connections on to a port of this machine, at `rate` bytes a second in each direction.

    Attributes:
        carried: The bytes that have gone "in" to that port, and "out" of it.
    """

    def __init__(self, address, rate):
        self.rate, self._port, self._sockets = rate, int(address.split(":")[1]), []
        self.carried = Counter()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._join(self._listener.accept()[0])

    def _join(self, caller):
        try:
            ends = caller, socket.create_connection(("127.0.0.1", self._port))
        except ConnectionRefusedError:
            caller.close()
            return
        self._sockets += ends
        for pair in ((*ends, "in"), (*ends[::-1], "out")):
            threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(16384):
                sink.sendall(data)
                self.carried[direction] += len(data)
                time.sleep(len(data) / self.rate)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
