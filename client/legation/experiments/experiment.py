"""A researcher's handle on an experiment. All of its state is at the director."""

import json
import math
import os
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any, Self, get_args

from tqdm import tqdm

from legation.experiments import reports
from legation.remote.connection import Connection
from legation.remote.replies import Replies
from legation_protos.v1 import director_pb2
from legation_protos.v1 import experiments_pb2 as pb
from legation_shared.errors import ExperimentFailed, InvalidArgument, Timeout, Unavailable
from legation_shared.experiments.job import Outcome
from legation_shared.experiments.tensors import unpack
from legation_shared.experiments.weights import Form, Layout, Weights
from legation_shared.files import replacing
from legation_shared.text import Grid, Tabular, printable
from legation_shared.wire.director_client import EXPERIMENT_SERVICE
from legation_shared.wire.framing import read_value_and_bytes

_REFRESH_SECONDS = 0.25


class Experiment(Tabular):
    """Made by `Federation.submit` and `Federation.experiment`."""

    def __init__(self, connection: Connection, id_or_name: str) -> None:
        self._connection, self.id = connection, str(id_or_name)
        found = self._ask("Get")
        self.id, self.name, self.rounds, self.seed = found.id, found.name, found.rounds, found.seed
        self.sites = list(found.sites)

    def _ask(self, method: str, wait: float = 0, patience: float | None = None) -> Any:
        request = pb.ExperimentRequest(experiment=self.id, wait_seconds=wait)
        patience = self._connection.patience if patience is None else patience
        return self._connection.director.call(method, request, patience=patience, timeout=600)

    def _fetch(self, part: str, which: str = "") -> tuple[Any, memoryview]:
        request = pb.FetchRequest(experiment=self.id, part=part, which=which)

        def fetch(channel: Any) -> tuple[Any, memoryview]:
            with closing(Replies(channel, EXPERIMENT_SERVICE, "Fetch", request)) as replies:
                return read_value_and_bytes(replies)

        return self._connection.director.using(fetch, self._connection.patience)

    @property
    def status(self) -> str:
        """pending, awaiting_approval, running, finished, failed or cancelled. The last three are final."""
        return str(self._ask("Get").status)

    @property
    def round(self) -> int:
        """How many rounds are done and on disk."""
        return int(self._ask("Get").round)

    @property
    def best_round(self) -> int | None:
        return int(self._ask("Get").best_round) or None

    @property
    def waiting_for(self) -> dict[str, str]:
        """The sites that hold the experiment up, each with the reason."""
        return dict(self._ask("Get").waiting_for)

    @property
    def remarks(self) -> list[str]:
        """Each way in which the results cover less than was asked for, such as sites that missed rounds."""
        return list(self._ask("Get").remarks)

    @property
    def error(self) -> str | None:
        return self._ask("Get").error or None

    @property
    def source(self) -> str:
        """The code that the sites review and run."""
        return str(self._fetch("SOURCE")[0])

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """Rows with round, phase, site and the metrics. Where site is None, the mean over sites by examples."""
        return [row for rows in self._fetch("METRICS")[0] for row in json.loads(rows)]

    @property
    def log(self) -> str:
        """What happened, with the tasks' printed output from sites that let you stream."""
        events = self._fetch("LOG")[0]
        return "\n".join(f"{time.strftime('%F %T', time.localtime(at))} {text.rstrip()}" for at, text in events)

    def weights(self, which: str | int = "last") -> Weights:
        """ "last", "best" or a round's number. A PyTorch state dict if that is what was submitted."""
        form, data = self._fetch("WEIGHTS", str(which))
        return Form(*form).weights(data)

    def export(self, path: str | os.PathLike[str], which: str | int = "last") -> None:
        """Writes weights as a safetensors file."""
        if Path(path).suffix in (".pt", ".pth", ".npz", ".npy", ".pkl"):
            raise InvalidArgument(f"{path} would hold safetensors, not what its name says. End it in .safetensors.")
        (tensors, _, metadata), data = self._fetch("WEIGHTS", str(which))
        with replacing(Path(path)) as file:
            file.writelines([Layout(tensors).safetensors_header(metadata), data])

    def export_tensorboard(self, folder: str | os.PathLike[str]) -> None:
        """Writes the metrics as TensorBoard runs: one for the mean, and one for each site."""
        reports.write_tensorboard(self.metrics, Path(folder))

    def plot(self, *names: str) -> Any:
        """A matplotlib figure of the metrics, or of those named, by round and site."""
        return reports.plot(self.metrics, names)

    def _results(self) -> dict[str, Any]:
        return {site: unpack(self._fetch("RESULT", site)[1]) for site in self.sites}

    def cancel(self) -> None:
        """The rounds done are kept. An experiment that has ended stays as it is."""
        self._ask("Cancel")

    def delete(self) -> None:
        """Removes an experiment that has ended, with its weights and metrics."""
        self._ask("Delete")

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Shows progress until the experiment ends, through any restart of the director. Raises unless it finished."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # A single round that ends soon, as in fed.run, shows nothing.
        with tqdm(
            total=self.rounds,
            desc=self.name,
            unit="round",
            disable=not progress,
            delay=2 * (self.rounds == 1),
            miniters=0,
            smoothing=0,
        ) as bar:
            while True:
                try:
                    found = self._ask("Get", max(0, min(_REFRESH_SECONDS, deadline - time.monotonic())), patience=0)
                except Unavailable:
                    news = "waiting for the director"
                    time.sleep(_REFRESH_SECONDS)
                else:
                    news = _news(found)
                    bar.set_postfix_str(news, refresh=False)
                    bar.update(found.round - bar.n)
                    if found.status in get_args(Outcome):
                        break
                bar.set_postfix_str(news, refresh=False)
                bar.update(0)
                if time.monotonic() >= deadline:
                    raise Timeout(f'Experiment "{self.name}" has not ended after {timeout:g} seconds: {news}.')
        for remark in found.remarks:
            print(printable(f"{self.name}: {remark}"), file=sys.stderr)
        if found.status != "finished":
            how = f"failed. {found.error}" if found.error else "was cancelled."
            raise ExperimentFailed(printable(f'Experiment "{self.name}" {how}', keep="\n"))
        return self

    def _grid(self) -> Grid:
        return summary([self._ask("Get")])


def _news(found: pb.Experiment) -> str:
    if found.waiting_for:
        return printable("waiting for " + ", ".join(f"{s} ({why})" for s, why in sorted(found.waiting_for.items())))
    return printable(", ".join(f"{k} {v:.4g}" for k, v in sorted(found.metrics.items())[:6]) or found.status)


def _latest(found: pb.Experiment) -> str:
    remark = f" ({found.remarks[0]})" if found.remarks else ""
    return found.error.partition("\n")[0] or _news(found) + remark


def summary(experiments: list[pb.Experiment]) -> Grid:
    rows = [(e.name, e.user, e.status, f"{e.round}/{e.rounds}", _latest(e)) for e in experiments]
    return Grid(("name", "user", "status", "rounds", "latest"), rows)


def list_experiments(connection: Connection) -> list[pb.Experiment]:
    def fetch(channel: Any) -> list[pb.Experiment]:
        with closing(Replies(channel, EXPERIMENT_SERVICE, "List", director_pb2.Empty())) as replies:
            return list(replies)

    return connection.director.using(fetch, connection.patience)
