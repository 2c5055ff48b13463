"""What an experiment's functions get as `site`."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from legation_envoy.experiments.controls import Correction
from legation_shared.data.reading import View
from legation_shared.data.survey import Survey
from legation_shared.errors import InvalidArgument, NotFound, choices
from legation_shared.experiments.forms import safetensors_of
from legation_shared.experiments.job import Attachment
from legation_shared.identity.principal import check_name
from legation_shared.streams.dataset import Dataset
from legation_shared.streams.sites import SitesSource, decode_reply
from legation_shared.streams.socket_link import SocketLink


@dataclass(frozen=True)
class _OwnEndpoint:
    path: str
    site: str
    dataset: str
    survey: Survey

    def connect(self, view: View) -> SocketLink:
        return SocketLink(self.path, (self.dataset, self.survey.fingerprint, view))


class Site:
    """The site that a task runs at.

    Attributes:
        name: The site's name.
        round: From 1. It is 0 when rounds=0 validates the first weights. In `fed.open`, it counts the calls.
        rounds: The experiment's total.
        seed: Follows from the experiment's seed, the site and the round. Below 2**32.
        device: "cpu", or "cuda:N" from the site's `cuda_devices`.
        state: Arrays, tensors and plain values that stay at the site from one task to the next.
    """

    def __init__(self, name: str, device: str, folder: Path, attachments: list[Attachment]) -> None:
        self.name, self.device = name, device
        self.round = self.rounds = self.seed = 0
        self.state: dict[Any, Any] = {}
        self._socket = str(folder / "data")
        self._default = ""  # the name of site.data
        self._paths = {
            file.name: folder / "files" / file.name / (file.path if file.alone else "") for file in attachments
        }
        self._saved: dict[str, bytes] = {}
        self._correction: Correction | None = None
        self._sources: dict[str, SitesSource] = {}

    @property
    def data(self) -> Dataset:
        """The dataset named by `train_on` or `validate_on`. In `fed.run`, "train"."""
        return self.dataset(self._default)

    def dataset(self, name: str) -> Dataset:
        return Dataset._over(self._source(name))

    def path(self, name: str) -> Path:
        """The file or folder that `files=` delivered under that name. It is for reading only."""
        if name not in self._paths:
            raise NotFound(f"The experiment delivers no file {name!r}. {choices(str(name), self._paths)}")
        return self._paths[name]

    def save(self, name: str, weights: Any) -> None:
        """Keeps weights for the site's operator, in place of any saved under that name. They never leave the site."""
        if check_name("saved model", name).lower() == "combined":
            raise InvalidArgument('The name "combined" is that of the combined weights in an export. Choose another.')
        if hasattr(weights, "state_dict"):
            weights = weights.state_dict()
        self._saved[name] = b"".join(safetensors_of(weights))

    def correct(self, model: Any, lr: float) -> None:
        """Applies SCAFFOLD's correction, in place, to an `nn.Module` or a dict of weights.

        Call it after each step of SGD, with that step's learning rate. Under another strategy it does nothing.
        """
        if self._correction:
            self._correction.apply(model, lr)

    def _survey(self, name: str) -> Survey:
        with closing(SocketLink(self._socket, (str(name), None, ""))) as link:
            return Survey(**decode_reply(link.receive_value())[0])

    def _source(self, name: str) -> SitesSource:
        if name not in self._sources:
            self._sources[name] = SitesSource([_OwnEndpoint(self._socket, self.name, name, self._survey(name))])
        return self._sources[name]

    def __repr__(self) -> str:
        return f'<legation.Site "{self.name}", round {self.round}>'
