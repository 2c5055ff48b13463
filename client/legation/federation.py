"""A researcher's handle on a federation."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from legation.data.dummy import DummyShardDescriptor
from legation.data.dummy_shard import DummyShard
from legation.experiments.declared import Declared, Work
from legation.experiments.experiment import Experiment, Experiments
from legation.remote.connection import Connection
from legation.remote.endpoint import RemoteEndpoint, open_endpoint
from legation.shards import SITES_ASKED_AT_ONCE, Shards
from legation_protos.v1.experiments_pb2 import ExperimentRequest
from legation_shared.errors import InvalidArgument, Timeout, Unavailable, whole_number
from legation_shared.experiments.private import fields_of
from legation_shared.experiments.strategies import FedAvg, Strategy, describe_strategy
from legation_shared.extras import needing
from legation_shared.identity.home import Home
from legation_shared.identity.principal import DEFAULT_COLLECTION, check_name
from legation_shared.streams.dataset import Dataset
from legation_shared.streams.sites import SitesSource

if TYPE_CHECKING:
    from legation.experiments.calls import Calls
    from legation.statistics.table import Table

NamedPaths = Mapping[str, str | os.PathLike[str]]


class Federation:
    """The federation that a home belongs to.

    Args:
        home: By default LEGATION_HOME, or else ~/.legation.
        connect_timeout: Seconds that a call waits for a director that does not answer.
        reconnect_timeout: Seconds that a stream waits for a site that has gone away.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        connect_timeout: float = 10,
        reconnect_timeout: float = 60,
    ) -> None:
        self._connection = Connection(Home(home), connect_timeout)
        self._reconnect_timeout = reconnect_timeout
        self.home = self._connection.home.path
        self.user = self._connection.identity.name
        self._collection = DEFAULT_COLLECTION

    def collection(self, name: str) -> "Federation":
        """The same federation, over the sites that serve that collection. Closing it leaves this one open."""
        return _Collection(self, check_name("collection", name))

    def collections(self) -> list[str]:
        """The names of the collections that any site has reported."""
        return sorted({site.report.name for site in self._connection.sites()})

    @property
    def shards(self) -> Shards:
        """What each site has reported, by site name."""
        return Shards(self._connection.sites(), self._collection, self._connection)

    def _registered(self) -> Shards:
        """The shards as the director knows them, without asking any site."""
        return Shards(self._connection.sites(), self._collection)

    def wait_for_sites(self, count: int, timeout: float | None = 30) -> Shards:
        """Returns as soon as `count` sites are online."""
        count = whole_number("count", count, 0, 2**31)
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left = max(0, deadline - time.monotonic())
            sites = self._connection.sites(count, wait=left, patience=left, collection=self._collection)
            online = [site.name for site in sites if site.online and site.report.name == self._collection]
            if len(online) >= count:
                return Shards(sites, self._collection, self._connection)
            if time.monotonic() >= deadline:
                raise Timeout(
                    f"After {timeout:g} seconds, {len(online)} of {count} sites are online "
                    f"({', '.join(online) or 'none'}). Check the logs of the other envoys."
                    f"{Shards(sites, self._collection).hint()}"
                )

    def dataset(self, dataset_type: str = "train", sites: Iterable[str] | str | None = None) -> Dataset:
        """The datasets of that name at the sites registered now, or at `sites`, joined in name order."""
        if not isinstance(dataset_type, str):
            raise InvalidArgument(f'The dataset type is {dataset_type!r}; expected a name such as "train".')
        shards = self._registered()

        def open_at(site: str) -> RemoteEndpoint:
            try:
                return open_endpoint(self._connection, site, self._collection, dataset_type, self._reconnect_timeout)
            except Unavailable:
                if shards[site].online and self._registered()[site].online:
                    raise
            raise Unavailable(f'Site "{site}" is offline. Wait for it, or leave it out with sites=[...].')

        with ThreadPoolExecutor(SITES_ASKED_AT_ONCE, "legation-describe") as pool:
            return Dataset._over(SitesSource(list(pool.map(open_at, shards.select(sites)))))

    def table(self, dataset_type: str = "train", sites: Iterable[str] | str | None = None) -> "Table":
        """The tables of that name at the sites registered now, or at `sites`, for statistics that need no review."""
        with needing("tables"):
            from legation.statistics.asking import open_table
        shards = self._registered()
        return open_table(self._connection, shards, self._collection, str(dataset_type), shards.select(sites))

    def dummy_shard(self, size: int = 100) -> DummyShardDescriptor:
        """Random data in which each dataset has the structure, dtypes and shapes of the federation's real one."""
        return DummyShard(self.shards, size)

    def submit(
        self,
        train: Callable[..., Any] | None,
        weights: Any,
        rounds: int,
        *,
        validate: Callable[..., Any] | None = None,
        best: tuple[str, str] | None = None,
        name: str | None = None,
        params: Mapping[str, Any] | None = None,
        train_on: str = "train",
        validate_on: str = "val",
        strategy: Strategy = FedAvg(),  # noqa: B008 (it is frozen)
        seed: int | None = None,
        sites: Iterable[str] | str | None = None,
        fraction: float = 1.0,
        min_sites: int | None = None,
        round_timeout: float | None = None,
        keep_rounds: int = 1,
        patience: int | None = None,
        files: NamedPaths | None = None,
        purpose: str = "",
        datasets: Collection[str] = (),
        secure: bool = False,
        compress: str | None = None,
    ) -> Experiment:
        """Starts an experiment, which goes on without this process.

        Args:
            train: `train(site, weights, **params)` returns `(weights, metrics)`, or only weights.
            weights: A dict of NumPy arrays, or a PyTorch state dict.
            rounds: With 0, the weights are only validated, and `train` may be None.
            validate: `validate(site, weights, **params)` returns metrics for each round's aggregated weights.
            best: A metric and "max" or "min". The weights of the best round are kept.
            params: Each function gets those that it names.
            fraction: The share of the sites, rounded up, drawn to train in each round. All validate.
            min_sites: Go on with this many, without sites that are away or fail. By default all are needed.
            round_timeout: Seconds that training, or validating, may take in a round.
            keep_rounds: How many of the latest rounds' weights stay on the director's disk.
            patience: Finish after this many rounds without a better `best`.
            files: Files or folders by name, delivered once to each site, where `site.path(name)` finds them.
            purpose: Shown to each site's operator, as in "Ethics 12/27".
            datasets: Those that the code reads with `site.dataset(name)`. An approval covers no others.
            secure: Mask the sites' answers, so that the director learns only their sum. It needs three sites.
            compress: "int8" rounds each change of the weights to a quarter of the bytes, and carries the error forward.
        """
        given = {"train": train, "validate": validate}
        functions = {operation: function for operation, function in given.items() if function is not None}
        names = {"train": train_on, "validate": validate_on}
        shards = self._registered()
        sites = shards.select(sites)
        settings = {
            "sites": sites,
            "seed": None if seed is None else whole_number("seed", seed, 0, 2**64 - 1),
            "rounds": whole_number("rounds", rounds, 0),
            "strategy": describe_strategy(strategy),
            "fraction": fraction,
            "min_sites": min_sites,
            "round_timeout": round_timeout,
            "best": best,
            "keep_rounds": keep_rounds,
            "patience": None if patience is None else whole_number("patience", patience, 1),
        }
        if not functions:
            raise InvalidArgument("There is neither a train nor a validate function. Pass one.")
        declared = Declared(purpose, datasets, files, shards.roster(sites, secure))
        used = {operation: names[operation] for operation in functions}
        work = Work(used, functions, weights, params, compress=compress)
        return self._submit(name, work, declared, settings)

    def train_private(
        self,
        model: Any,
        loss: Callable[..., Any],
        rounds: int,
        *,
        epsilon: float,
        delta: float,
        batch_size: int = 64,
        steps: int = 10,
        lr: float = 0.1,
        clip: float = 1.0,
        validate: bool | Callable[..., Any] = False,
        best: tuple[str, str] | None = None,
        name: str | None = None,
        train_on: str = "train",
        validate_on: str | None = None,
        strategy: Strategy = FedAvg(),  # noqa: B008 (it is frozen)
        sites: Iterable[str] | str | None = None,
        keep_rounds: int = 1,
        purpose: str = "",
        secure: bool = False,
    ) -> Experiment:
        """Starts training with differential privacy for each record. None of your code runs at the sites.

        Args:
            model: An `nn.Module` in float32. Parameters that need no gradient stay as they are.
            loss: `loss(output, target)`, for a batch of one record.
            epsilon, delta: What the whole experiment spends at each site. Each works out its noise from these.
            batch_size: How many records a step draws, on average.
            steps: Of SGD, at each site in each round.
            clip: The most that one record's gradient may measure.
            validate: True for a noised accuracy after each round, or a `score(output, target)` from 0 to 1.
            validate_on: "val" by default. Naming one turns validation on.
        """
        with needing("private"):
            from legation.experiments.private import private_job
        shards = self._registered()
        sites = shards.select(sites)
        validate = validate or validate_on is not None
        if best and not validate:
            raise InvalidArgument("Private training reports no loss, so best needs validate=True.")
        asked = {"epsilon": epsilon, "delta": delta, "rounds": rounds, "steps": steps, "batch_size": batch_size}
        fields = fields_of(shards.structure(sites, train_on), train_on)
        private, weights, constants = private_job(model, loss, validate, fields, asked | {"lr": lr, "clip": clip})
        if best and best[0] != private.metric:
            raise InvalidArgument(f'best names {best[0]!r:.100}, but validation gives only "{private.metric}".')
        datasets = {"train": train_on}
        if validate:
            datasets["validate"] = validate_on or "val"
        settings: dict[str, Any] = {"sites": sites, "rounds": rounds, "strategy": describe_strategy(strategy)}
        settings |= {"best": best, "keep_rounds": keep_rounds}
        declared = Declared(purpose, roster=shards.roster(sites, secure))
        return self._submit(name, Work(datasets, {}, weights, constants, private.to_json()), declared, settings)

    def budgets(self) -> dict[str, tuple[float, float]]:
        """The epsilon and the delta that each site has left in this collection, or infinities without a budget."""
        reports = {site.name: site.report for site in self._connection.sites() if site.report.name == self._collection}
        return {
            name: (report.budget.epsilon, report.budget.delta) if report.HasField("budget") else (math.inf, math.inf)
            for name, report in reports.items()
        }

    def _submit(self, *arguments: Any) -> Experiment:
        from legation.experiments import submission  # slow to import, which most commands can spare

        return self.experiment(submission.submit(self._connection, self._collection, *arguments))

    def experiment(self, name: str) -> Experiment:
        """Attaches to an experiment of yours, or one shared with you, from any process."""
        connection, request = self._connection, ExperimentRequest(experiment=str(name))
        return Experiment(connection, connection.director.call("Get", request, patience=connection.patience))

    def experiments(self) -> Experiments:
        """Yours, and those shared with you. The admin gets everyone's."""
        return Experiments(self._connection)

    def open(
        self,
        function: Callable[..., Any],
        sites: Iterable[str] | str | None = None,
        *,
        timeout: float | None = None,
        seed: int | None = None,
        files: NamedPaths | None = None,
        purpose: str = "",
        datasets: Collection[str] = (),
    ) -> "Calls":
        """Keeps a function ready at the sites, under one approval and with `site.state` kept between calls.

        Args:
            timeout: Seconds that each call may take, including the wait for approval.
        """
        from legation.experiments.calls import Calls

        if not isinstance(timeout, Real | None):
            raise InvalidArgument(f"timeout is {timeout!r:.100}; expected a number of seconds, or None.")
        settings = {"sites": self._registered().select(sites), "seed": seed}
        work = Work({"call": "train"}, {"call": function}, {})
        experiment = self._submit(None, work, Declared(purpose, datasets, files), settings)
        return Calls(self._connection, experiment, function, timeout)

    def run(
        self,
        function: Callable[..., Any],
        params: Mapping[str, Any] | None = None,
        sites: Iterable[str] | str | None = None,
        timeout: float | None = None,
        *,
        seed: int | None = None,
        files: NamedPaths | None = None,
        purpose: str = "",
        datasets: Collection[str] = (),
    ) -> dict[str, Any]:
        """`function(site, **params)` from each site, by site name. It needs approval as an experiment does."""
        settings = {"sites": self._registered().select(sites), "seed": seed}
        work = Work({"run": "train"}, {"run": function}, {}, params)
        call = self._submit(None, work, Declared(purpose, datasets, files), settings)
        try:
            return call.wait(timeout)._results()
        finally:
            call._discard()

    def close(self) -> None:
        """Ends this handle's connections and streams."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f'<legation.{type(self).__name__}: user "{self.user}" in {self.home}>'


class _Collection(Federation):
    """One collection of a federation. It borrows that federation's connections, and keeps it alive."""

    def __init__(self, whole: Federation, name: str) -> None:
        self._whole, self._collection = whole, name
        self._connection, self._reconnect_timeout = whole._connection, whole._reconnect_timeout
        self.home, self.user = whole.home, whole.user

    def close(self) -> None:
        pass

    def __repr__(self) -> str:
        return f'<legation.Federation: user "{self.user}" in {self.home}, collection "{self._collection}">'
