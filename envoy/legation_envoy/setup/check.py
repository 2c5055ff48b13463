"""`legation envoy check`: loads a config as an envoy would, without a director."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from legation_envoy.config import ShardConfig, load_configs
from legation_envoy.loading.catalogue import Catalogue
from legation_envoy.loading.descriptor import Recipe
from legation_envoy.loading.loaders import LoaderPool
from legation_envoy.sandbox.bubblewrap import Sandbox, find_problem
from legation_envoy.serving.gathering import Gatherer, Request
from legation_envoy.setup.description import collection_facts, dataset_line
from legation_shared.data.samples import unstack
from legation_shared.data.survey import PROBES, Survey, format_structure, structure_of
from legation_shared.errors import LegationError, SampleError
from legation_shared.streams.sites import decode_part
from legation_shared.streams.source import Block
from legation_shared.text import printable
from legation_shared.waiting import Changes

_SAMPLES_SHOWN = 3
_PATHS_SHOWN = 8
_TIMED_SECONDS = 0.3
_FILES_AT_ONCE = 16
_MOST_TIMED_SAMPLES = 1 << 15  # in one read
_MOST_TIMED_BYTES = 16 << 20


async def check_configs(paths: list[Path], quick: bool) -> None:
    """Loads each config, and prints what it finds. `quick` leaves out the reading of every file."""
    for at, (path, config) in enumerate(load_configs(paths).items()):
        if at:
            print()
        await _check_config(path, config, quick)


async def _check_config(path: Path, config: ShardConfig, quick: bool) -> None:
    with closing(LoaderPool(Recipe.of(config, path.parent, b""), config)) as loaders:
        catalogue = Catalogue(path.name, loaders, Changes())
        await catalogue.load()
        sandbox = Sandbox(config.sandbox, path.parent) if config.sandbox else None
        facts = collection_facts(catalogue.report(), dict(config.access), config.privacy, sandbox)
        for label, text in [("collection", config.collection), *facts]:
            print(f"{label + ':':<14}{text}")
        if sandbox:
            _try_sandbox(sandbox, catalogue.data_paths)
        summary, reads_files = await catalogue.summary()
        if summary:
            print("", *map(printable, summary), sep="\n")
        if not catalogue.surveys:
            raise LegationError("No dataset could be opened. List the names that work in dataset_types.")
        gatherer = Gatherer(catalogue, loaders)
        if reads_files and not quick:
            await _read_every_file(gatherer, catalogue.surveys)
        for name, survey in catalogue.surveys.items():
            print(f"\n{dataset_line(name, survey)}")
            if survey.non_deterministic:
                print("  It is non-deterministic: marked so, or its samples differ between two reads.")
            if survey.length:
                await _try_dataset(partial(_read, gatherer, name, survey), survey)


def _try_sandbox(sandbox: Sandbox, data_paths: set[Path]) -> None:
    sandbox.check()
    hidden = sorted(data_paths | sandbox.concealed())
    more = f" and {len(hidden) - _PATHS_SHOWN:,} more" if len(hidden) > _PATHS_SHOWN else ""
    print(printable(f"hidden data:  {', '.join(map(str, hidden[:_PATHS_SHOWN])) or 'no files found'}{more}"))
    for remark in sandbox.remarks(hidden):
        print(printable(remark))
    if problem := find_problem():
        print(f"No sandbox can start here, so no task would run. {problem}")


async def _read(gatherer: Gatherer, name: str, survey: Survey, indices: np.ndarray) -> list[Block]:
    async def request() -> AsyncIterator[Request]:
        yield Request(name, survey.fingerprint, indices, 0)

    async with aclosing(gatherer.answer(request())) as parts:
        return [decode_part(b"".join(part.buffers)) async for part in parts]


async def _read_every_file(gatherer: Gatherer, surveys: dict[str, Survey]) -> None:
    """Raises one error that lists all the samples that cannot be read."""
    faults = []

    async def try_samples(name: str, indices: np.ndarray) -> None:
        try:
            await _read(gatherer, name, surveys[name], indices)
        except SampleError as error:
            if len(indices) == 1:
                faults.append(printable(str(error).partition(": ")[2]))
            else:
                for index in indices:
                    await try_samples(name, np.array([index]))

    logging.disable(logging.WARNING)  # each fault would be logged as well
    try:
        with tqdm(total=sum(s.length for s in surveys.values()), unit="sample", delay=2, leave=False) as progress:
            for name, survey in surveys.items():
                for start in range(0, survey.length, _FILES_AT_ONCE):
                    indices = np.arange(start, min(start + _FILES_AT_ONCE, survey.length))
                    await try_samples(name, indices)
                    progress.update(len(indices))
    finally:
        logging.disable(logging.NOTSET)
    if faults:
        raise SampleError("\n  ".join([f"{len(faults):,} sample(s) cannot be read. Replace or remove them:", *faults]))


async def _try_dataset(read: Callable[[np.ndarray], Awaitable[list[Block]]], survey: Survey) -> None:
    for at, index in enumerate(np.unique(np.linspace(0, survey.length - 1, PROBES).astype(np.int64))):
        [part] = await read(np.array([index]))
        if at < _SAMPLES_SHOWN:
            print(f"  sample {index}: {format_structure(structure_of(unstack(part.rows)[0]))}")
    random = np.random.default_rng(0)
    samples = size = 0
    count = 4
    start = time.perf_counter()
    while (seconds := time.perf_counter() - start) < _TIMED_SECONDS:
        size += sum(part.size for part in await read(random.integers(survey.length, size=count)))
        samples += count
        count = max(1, min(count * 2, _MOST_TIMED_SAMPLES, _MOST_TIMED_BYTES * samples // size))
    print(f"  read rate: {samples / seconds:,.0f} samples/s, {size / seconds / 1e6:,.1f} MB/s, in random order")
