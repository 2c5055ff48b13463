"""`legation envoy check`: loads a config as an envoy would, without a director."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from pathlib import Path

import numpy as np

from legation_envoy.config import ShardConfig, load_configs
from legation_envoy.loading.catalogue import Catalogue
from legation_envoy.loading.descriptor import Recipe
from legation_envoy.loading.loaders import LoaderPool
from legation_envoy.sandbox.bubblewrap import Sandbox, find_problem
from legation_envoy.sandbox.confinement import describe
from legation_envoy.serving.gathering import Gatherer, Request
from legation_shared.data.samples import unstack
from legation_shared.data.shapes import format_shape, parse_shape
from legation_shared.data.survey import PROBES, Survey, format_structure, structure_of
from legation_shared.errors import LegationError
from legation_shared.streams.sites import decode_part
from legation_shared.streams.source import Block
from legation_shared.text import printable
from legation_shared.waiting import Changes

_SHOWN = 3
_PATHS_SHOWN = 8
_TIMED_SECONDS = 0.3


async def check_configs(paths: list[Path]) -> None:
    for at, (path, config) in enumerate(load_configs(paths).items()):
        if at:
            print()
        await _check_config(path, config)


async def _check_config(path: Path, config: ShardConfig) -> None:
    with closing(LoaderPool(Recipe.of(config, path.parent, b""), config)) as loaders:
        catalogue = Catalogue(path.name, loaders, Changes())
        await catalogue.load()
        report = catalogue.report()
        print(f"collection:   {config.collection}")
        print(f"description:  {report.description}")
        print(f"sample_shape: {format_shape(parse_shape(report.sample_shape))}")
        print(f"target_shape: {format_shape(parse_shape(report.target_shape))}")
        for key, vocabulary in catalogue.vocabularies.items():
            if vocabulary.shown:
                print(printable(vocabulary.line(key)))
        print(f"may stream:   {', '.join(config.access.stream) or 'nobody'}")
        print(f"may run:      {', '.join(config.access.run) or 'nobody without review'}")
        if config.privacy.epsilon is not None:
            users, budget = ", ".join(config.access.private) or "nobody without review", config.privacy
            print(f"private:      {users}, within epsilon {budget.epsilon:g} and delta {budget.delta:g} in all")
        if config.privacy.secure_sum:
            print(f"answers:      only in masked sums over at least {config.privacy.secure_sum} sites")
        print(f"sees errors:  {', '.join(config.access.errors) or 'only those who may stream'}")
        _show_sandbox(path, config, catalogue.data_paths)
        if not catalogue.surveys:
            raise LegationError("No dataset could be opened. List the names that work in dataset_types.")
        for name, survey in catalogue.surveys.items():
            print(f"\n{name}: {survey.length:,} samples of {format_structure(survey.structure)}")
            if survey.non_deterministic:
                print("  It is non-deterministic: marked so, or its samples differ between two reads.")
            if survey.length:
                await _try_dataset(Gatherer(catalogue, loaders), name, survey)


def _show_sandbox(path: Path, config: ShardConfig, data_paths: set[Path]) -> None:
    sandbox = Sandbox(config.sandbox, path.parent) if config.sandbox else None
    print(f"sandbox:      {describe(sandbox)}")
    if not sandbox:
        return
    sandbox.check()
    hidden = sorted(data_paths | sandbox.concealed())
    more = f" and {len(hidden) - _PATHS_SHOWN:,} more" if len(hidden) > _PATHS_SHOWN else ""
    print(printable(f"hidden data:  {', '.join(map(str, hidden[:_PATHS_SHOWN])) or 'no files found'}{more}"))
    for remark in sandbox.remarks(hidden):
        print(printable(remark))
    if problem := find_problem():
        print(f"No sandbox can start here, so no task would run. {problem}")


async def _try_dataset(gatherer: Gatherer, name: str, survey: Survey) -> None:
    async def read(indices: np.ndarray) -> list[Block]:
        async def request() -> AsyncIterator[Request]:
            yield name, survey.fingerprint, indices, 0

        async with aclosing(gatherer.answer(request())) as parts:
            return [decode_part(b"".join(part.buffers)) async for part in parts]

    for at, index in enumerate(np.unique(np.linspace(0, survey.length - 1, PROBES).astype(np.int64))):
        [part] = await read(np.array([index]))
        if at < _SHOWN:
            print(f"  sample {index}: {format_structure(structure_of(unstack(part.rows)[0]))}")
    random, samples, size, count, start = np.random.default_rng(0), 0, 0, 4, time.perf_counter()
    while (seconds := time.perf_counter() - start) < _TIMED_SECONDS:
        size += sum(part.size for part in await read(random.integers(survey.length, size=count)))
        samples += count
        count = max(1, min(count * 2, 1 << 15, (16 << 20) * samples // size))
    print(f"  read rate: {samples / seconds:,.0f} samples/s, {size / seconds / 1e6:,.1f} MB/s, in random order")
