"""What an experiment's functions get as `site`."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

from legation_shared.data.survey import Survey
from legation_shared.streams.dataset import Dataset
from legation_shared.streams.sites import SitesSource, decode_reply
from legation_shared.streams.socket_link import SocketLink


@dataclass(frozen=True)
class _OwnEndpoint:
    path: str
    site: str
    dataset: str
    survey: Survey

    def connect(self) -> SocketLink:
        return SocketLink(self.path, (self.dataset, self.survey.fingerprint))


class Site:
    """The site that a task runs at.

    Attributes:
        name: The site's name.
        round: From 1.
        seed: Follows from the experiment's seed, the site and the round. Below 2**32.
        device: "cpu", or "cuda:N" from the site's `cuda_devices`.
        state: Arrays, tensors and plain values that stay at the site from one task to the next.
    """

    def __init__(self, name: str, device: str, data_socket: str) -> None:
        self.name, self.device, self.round, self.seed = name, device, 0, 0
        self.state: dict[Any, Any] = {}
        self._socket, self._default = data_socket, ""
        self._sources: dict[str, SitesSource] = {}

    @property
    def data(self) -> Dataset:
        """The dataset named by `train_on` or `validate_on`. In `fed.run`, "train"."""
        return self.dataset(self._default)

    def dataset(self, name: str) -> Dataset:
        return Dataset._over(self._source(name))

    def _source(self, name: str) -> SitesSource:
        if name not in self._sources:
            with closing(SocketLink(self._socket, (str(name), None))) as link:
                survey = Survey(**decode_reply(link.receive_value())[0])
            self._sources[name] = SitesSource([_OwnEndpoint(self._socket, self.name, name, survey)])
        return self._sources[name]

    def __repr__(self) -> str:
        return f'<legation.Site "{self.name}", round {self.round}>'
