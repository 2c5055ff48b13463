"""Several hosts on this machine: network namespaces joined by a bridge, with no way out."""

import os
import shutil
import subprocess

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
