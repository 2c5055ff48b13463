"""A user's channels to the director and to the sites."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from legation.remote import forking
from legation.remote.gauge import Gauge
from legation.remote.tunnel import Tunnel
from legation_protos.v1 import director_pb2 as pb
from legation_shared.errors import ConfigError, LegationError, NotFound, Unavailable, choices
from legation_shared.identity.home import Home, Identity
from legation_shared.identity.principal import Principal
from legation_shared.retrying import persist
from legation_shared.wire import rpc
from legation_shared.wire.address import is_loopback
from legation_shared.wire.director_client import DirectorClient

T = TypeVar("T")


class Connection:
    """Holds the channels, and dials each when it is first needed. Thread-safe."""

    def __init__(self, home: Home, patience: float) -> None:
        """`patience` is how long to wait for a director that does not answer, in seconds."""
        forking.refuse_in_forked_child()
        self.home, self.patience = home, patience
        self._director = DirectorClient(home, persist(self._find_identity, patience))
        self._tunnels: dict[str, Tunnel] = {}
        self._detours: set[str] = set()
        self._lock = threading.Lock()
        self._addresses: dict[str, str] = {}
        self._channels: dict[str, Any] = {}
        self.gauges: dict[str, Gauge] = defaultdict(Gauge)
        """By site."""
        self._process = os.getpid()
        self.closed = False
        forking.guard_connection(self)

    def _find_identity(self) -> Identity:
        if not self.home.user_file.exists():
            if re.search(r":\d+$", self.home.path.name):
                raise ConfigError(
                    f'"{self.home.path.name}" is an address; expected a home. The invitation has the address.'
                )
            raise Unavailable(
                f"{self.home.path} holds no user of a federation. Start one with `legation director start`, join one "
                "with `legation join FILE`, or set LEGATION_HOME."
            )
        return Identity.load(self.home.user_file)

    @property
    def identity(self) -> Identity:
        return self._director.credentials.identity

    @property
    def director(self) -> DirectorClient:
        forking.refuse_in_forked_child()
        return self._director

    def sites(
        self, min_online: int = 0, wait: float = 0, patience: float | None = None, collection: str = ""
    ) -> list[pb.Site]:
        """One for each site and collection, once `min_online` are online in `collection` or `wait` has passed."""
        request = pb.ListSitesRequest(min_online=min_online, wait_seconds=wait, collection=collection)
        patience = self.patience if patience is None else patience
        sites = list(self.director.call("ListSites", request, patience=patience).sites)
        self._addresses = {site.name: site.address for site in sites}
        return sites

    def at_site(self, site: str, work: Callable[[Any], T]) -> T:
        """Runs `work` once on a channel to a site. If that fails, the next call looks the site up again."""
        channel = self._channel(site)
        try:
            return work(channel)
        except grpc.RpcError as error:
            raise self.failure(site, channel, error) from None

    def failure(self, site: str, channel: Any, raised: grpc.RpcError) -> LegationError:
        error = rpc.translate(raised, f'Site "{site}"')
        if isinstance(error, Unavailable):
            with self._lock:
                if self._channels.get(site) is channel:
                    self._channels[site] = None
                    self._detours ^= {site}  # the next try takes the other way
            if site in self._tunnels and (refusal := self._tunnels[site].error):
                self._tunnels[site].error = None
                return refusal
        return error

    def direct_address(self, site: str) -> str | None:
        """Returns a site's address, or None where the way is through the director.

        A site's loopback address leads to it only from the same machine. That is likely if the director's does,
        but not sure, so after a failure the other way is tried.
        """
        address, director = self._addresses[site], self.identity.director
        if address and is_loopback(address) and director and (site in self._detours or not is_loopback(director)):
            return None
        return address or None

    def _channel(self, site: str) -> Any:
        if self.closed:
            raise LegationError("This federation has been closed. Open another with legation.Federation().")
        if channel := self._channels.get(site):
            return channel
        if site in self._channels or site not in self._addresses:
            try:
                self.sites(patience=0)
            except Unavailable:
                if site not in self._addresses:  # else the last address is worth a try without the director
                    raise
        if site not in self._addresses:
            raise NotFound(f'There is no site "{site}". {choices(site, self._addresses)}')
        with self._lock:
            if not self._channels.get(site):
                address = self.direct_address(site)
                tunnelled = not address
                if not address:
                    if site not in self._tunnels:
                        self._tunnels[site] = Tunnel(site, self._director.dial)
                    address = self._tunnels[site].address
                # A tunnel passes whole messages, and is closed by the director when the site goes silent.
                self._channels[site] = rpc.dial(self.identity, address, Principal("site", site), patient=tunnelled)
            return self._channels[site]

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._lock:
            self.closed = True
            channels, self._channels = self._channels, {}
        for channel in filter(None, channels.values()):
            channel.close()
        for tunnel in self._tunnels.values():
            tunnel.close()
        self._director.close()
