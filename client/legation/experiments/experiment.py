"""A researcher's handle on an experiment. All of its state is at the director."""

import json
import os
import secrets
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self, get_args

from legation.experiments import reports
from legation.experiments.fetching import fetch, fetch_weights
from legation.experiments.waiting import failure_of, follow, news
from legation.remote.connection import Connection
from legation.remote.replies import Replies
from legation_protos.v1 import director_pb2
from legation_protos.v1 import experiments_pb2 as pb
from legation_protos.v1.exchange_pb2 import Terms
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument, LegationError, NotFound, whole_number
from legation_shared.experiments.forms import Form
from legation_shared.experiments.job import Outcome
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.private import Private, parse_private
from legation_shared.experiments.signatures import sign
from legation_shared.experiments.strategies import build_strategy
from legation_shared.experiments.tensors import unpack
from legation_shared.experiments.weights import Weights
from legation_shared.files import replacing
from legation_shared.text import Grid, Tabular, printable
from legation_shared.wire.director_client import EXPERIMENT_SERVICE


class Experiment(Tabular):
    """Made by `Federation.submit`, `Federation.experiment` and `Federation.experiments`."""

    def __init__(self, connection: Connection, found: pb.Experiment) -> None:
        self._connection = connection
        self.id, self.name, self.user, self.seed = found.id, found.name, found.user, found.seed
        self._learn(found)

    def _learn(self, found: pb.Experiment) -> pb.Experiment:
        """Updates the rounds and the sites, which a resume may have changed. Returns `found`."""
        self.rounds, self.sites = found.rounds, list(found.sites)
        return found

    def _call(self, method: str, request: Any, patience: float | None = None) -> Any:
        patience = self._connection.patience if patience is None else patience
        reply = self._connection.director.call(method, request, patience=patience, timeout=600)
        return self._learn(reply) if isinstance(reply, pb.Experiment) else reply

    def _ask(self, method: str, wait: float = 0, patience: float | None = None, number: int = 0) -> pb.Experiment:
        found: pb.Experiment = self._call(
            method, pb.ExperimentRequest(experiment=self.id, wait_seconds=wait, round=number), patience
        )
        return found

    def _fetch(self, part: str) -> tuple[pb.Fetched, list[memoryview]]:
        request = pb.FetchRequest(experiment=self.id, part=part)
        return fetch(self._connection.director, "Fetch", request, self._connection.patience)

    def _fetch_weights(self, which: str | int) -> tuple[Form, memoryview]:
        request = pb.FetchRequest(experiment=self.id, part="WEIGHTS", which=str(which))
        fetched, data = fetch_weights(self._connection.director, request, self._connection.patience)
        return Form.from_message(fetched.form), data

    @property
    def status(self) -> str:
        """pending, awaiting_approval, running, finished, failed or cancelled. The last three hold until `resume`."""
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
        return self._fetch("SOURCE")[0].source

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """Rows with round, phase, site and the metrics. Where site is None, the value over all sites."""
        return [row for rows in self._fetch("METRICS")[0].metrics for row in json.loads(rows)]

    @property
    def log(self) -> str:
        """What happened, with the tasks' printed output from sites that let you read it."""
        events = self._fetch("LOG")[0].events
        return "\n".join(f"{time.strftime('%F %T', time.localtime(e.time))} {e.text.rstrip()}" for e in events)

    @property
    def progress(self) -> dict[str, str]:
        """How far each site has got with its current task."""
        return dict(sorted(self._ask("Get").progress.items()))

    @property
    def shared_with(self) -> list[str]:
        return list(self._ask("Get").shared_with)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `fed.submit` or `fed.train_private`, but for the functions, the weights and the name."""
        fetched, [params] = self._fetch("SETTINGS")
        plan = Plan.from_message(fetched.plan)
        settings = {name: value for name, value in vars(plan).items() if name not in ("paths", "signatures")}
        datasets = {f"{task.name}_on": task.dataset for task in fetched.job.operations}
        settings |= {name: datasets[name] for name in ("train_on", "validate_on") if name in datasets}
        settings |= {"purpose": fetched.job.purpose, "datasets": list(fetched.job.further_datasets)}
        settings |= {"secure": bool(fetched.job.roster), "compress": fetched.job.compress or None}
        if fetched.job.private:
            return _private_settings(settings, plan, parse_private(fetched.job.private))
        return settings | {"strategy": build_strategy(*plan.strategy), "params": unpack(params), "files": plan.paths}

    @property
    def privacy(self) -> dict[str, tuple[float, float]]:
        """The epsilon and the delta that it has spent at each site. A site charges all of it before the first step."""
        fetched, _ = self._fetch("SETTINGS")
        if not fetched.job.private:
            raise NotFound(f'Experiment "{self.name}" was not made by fed.train_private, so no epsilon holds for it.')
        private = parse_private(fetched.job.private)
        spent = dict.fromkeys(fetched.charged, (private.epsilon, private.delta))
        return dict.fromkeys(fetched.plan.sites, (0.0, 0.0)) | spent

    def weights(self, which: str | int = "last") -> Weights:
        """The "last", the "best" or a round's, where 0 is the first. They come in the form submitted."""
        form, data = self._fetch_weights(which)
        return form.weights(data)

    def export(self, path: str | os.PathLike[str], which: str | int = "last") -> None:
        """Writes weights as a safetensors file."""
        if Path(path).suffix in (".pt", ".pth", ".npz", ".npy", ".pkl"):
            raise InvalidArgument(f"{path} would hold safetensors, not what its name says. End it in .safetensors.")
        content = self._safetensors(which)
        with replacing(Path(path)) as file:
            file.writelines(content)

    def _safetensors(self, which: str | int) -> list[Buffer]:
        form, data = self._fetch_weights(which)
        return form.safetensors(data)

    def export_tensorboard(self, folder: str | os.PathLike[str]) -> None:
        """Writes the metrics as TensorBoard runs: one for the mean, and one for each site."""
        reports.write_tensorboard(self.metrics, Path(folder))

    def plot(self, *names: str) -> Any:
        """A matplotlib figure of the metrics, or of those named, by round and site."""
        return reports.plot(self.metrics, names)

    def _results(self) -> dict[str, Any]:
        return {site: unpack(result) for site, result in zip(self.sites, self._fetch("RESULTS")[1], strict=True)}

    def resume(self, rounds: int | None = None, sites: Iterable[str] | str | None = None) -> Self:
        """Goes on from the last round of an experiment that has finished, failed or been cancelled.

        Args:
            rounds: The new total, counting the rounds done. By default the old total.
            sites: All that take part from here on. By default the same as before.
        """
        request = pb.ResumeRequest(experiment=self.id, id=secrets.token_hex(16))
        if rounds is not None:
            request.rounds = whole_number("rounds", rounds, 0, 10**8)
        if sites is not None:
            request.sites.extend(sorted({sites} if isinstance(sites, str) else set(map(str, sites))))
            if not request.sites:
                raise InvalidArgument("sites is empty. Name those that take part, or leave it out to keep them.")
        if rounds is not None or sites is not None:
            terms = Terms(experiment=self.id, rounds=None if rounds is None else request.rounds, sites=request.sites)
            request.signed.CopyFrom(sign(self._connection.identity.key, terms))
        self._call("Resume", request)
        return self

    def share(self, user: str) -> None:
        """Lets another user read all of it, but for the text that sites showed to you alone."""
        self._call("Share", pb.ShareRequest(experiment=self.id, user=_user_name(user), shared=True))

    def unshare(self, user: str) -> None:
        self._call("Share", pb.ShareRequest(experiment=self.id, user=_user_name(user), shared=False))

    def cancel(self) -> None:
        """Stops the experiment, and keeps the rounds done. One that has ended stays as it is."""
        self._ask("Cancel")

    def delete(self) -> None:
        """Removes an experiment that has ended, with its weights, its metrics and the sites' states."""
        self._ask("Delete")

    def _discard(self) -> None:
        """Ends and deletes a call, unless a site may yet release the message of its failure."""
        with suppress(LegationError):
            if not self._ask("Cancel").has_withheld_error:
                self.delete()

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Shows progress until the experiment ends, through any restart of the director. Raises unless it finished."""
        found = follow(
            self.name,
            ask=lambda seconds: self._ask("Get", seconds, patience=0),
            is_over=lambda found: found.status in get_args(Outcome),
            rounds=self.rounds,
            timeout=timeout,
            shown=progress,
        )
        for remark in found.remarks:
            print(printable(f"{self.name}: {remark}"), file=sys.stderr)
        if found.status != "finished":
            raise failure_of(found)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Experiment) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def _grid(self) -> Grid:
        return _summary([self._ask("Get")])


class Experiments(Tabular, Sequence[Experiment]):
    """A list of experiments, oldest first. It shows them as they were when it was made."""

    def __init__(self, connection: Connection) -> None:
        def read(channel: Any) -> list[pb.Experiment]:
            with closing(Replies(channel, EXPERIMENT_SERVICE, "List", director_pb2.Empty())) as replies:
                return list(replies)

        self._found = connection.director.using(read, connection.patience)
        self._experiments = [Experiment(connection, found) for found in self._found]

    def __getitem__(self, at: Any) -> Any:
        return self._experiments[at]

    def __len__(self) -> int:
        return len(self._experiments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def _grid(self) -> Grid:
        return _summary(self._found)


def _private_settings(common: dict[str, Any], plan: Plan, private: Private) -> dict[str, Any]:
    """The settings that `fed.train_private` takes."""
    kept = "sites", "rounds", "best", "keep_rounds", "train_on", "validate_on", "purpose", "secure"
    own = {name: getattr(private, name) for name in ("epsilon", "delta", "batch_size", "steps", "lr", "clip")}
    return {name: common[name] for name in kept if name in common} | own | {"strategy": build_strategy(*plan.strategy)}


def _user_name(user: object) -> str:
    if not isinstance(user, str):
        raise InvalidArgument(f'The user is {user!r:.100}; expected one name, such as "bob".')
    return user


def latest(found: pb.Experiment) -> str:
    """One line on how an experiment stands: its error, or else its news."""
    remark = f" ({found.remarks[0]})" if found.remarks else ""
    return found.error.partition("\n")[0] or news(found) + remark


def _summary(experiments: list[pb.Experiment]) -> Grid:
    rows = [(e.name, e.user, e.status, f"{e.round}/{e.rounds}", latest(e)) for e in experiments]
    return Grid(("name", "user", "status", "rounds", "latest"), rows)
