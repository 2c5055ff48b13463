"""A loaded descriptor and its datasets. All of a site's own code is called from here, never in the envoy's process."""

import gc
import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.config import ShardConfig, Split
from legation_envoy.loading.data_paths import Trace, named_paths, used_paths
from legation_envoy.loading.splitting import divide, split_names
from legation_envoy.loading.template import arguments_for, blame, find_template
from legation_envoy.readers.base import Reader, ReaderDataset, names_from_files
from legation_shared.config import guess_types
from legation_shared.data.descriptor import ShardDescriptor, all_rows
from legation_shared.data.reading import RowReader, View
from legation_shared.data.samples import size_of
from legation_shared.data.shapes import parse_shape
from legation_shared.data.survey import Survey, declared, field_names, survey
from legation_shared.data.vocabularies import Vocabulary
from legation_shared.encoding import Buffer, encode
from legation_shared.errors import ConfigError, DataChanged, InvalidArgument, LegationError, NotFound, SampleError
from legation_shared.order.generators import seed_globals
from legation_shared.order.indices import Indices
from legation_shared.streams.sites import encode_error, encode_part
from legation_shared.streams.source import Block

# What a loader process sends around each read within a longer call, so that it can be timed.
READING, NOT_READING = (b"".join(encode(reading)) for reading in (True, False))


@dataclass(frozen=True)
class Recipe:
    """All that a loader needs to build the shard, in plain values."""

    folder: str
    template: str
    written: dict[str, Any]
    guessed: dict[str, Any]
    key: bytes
    """Keys the fingerprints, so that nobody can test a guess about a sample against them."""
    split: tuple[dict[str, float], str | None] | None = None

    @staticmethod
    def of(config: ShardConfig, folder: Path, key: bytes) -> "Recipe":
        guessed = {name: guess_types(value) for name, value in config.params.items()}
        split = (config.split.shares, config.split.by) if config.split else None
        return Recipe(str(folder), config.template, config.params, guessed, key, split)


class LoadedDescriptor:
    """The methods take and return plain values, so that they can be called in another process.

    The global generators are seeded before the descriptor is built and before each `get_dataset`. A
    descriptor that shuffles with them then has one order, in every loader and after every restart.
    """

    def __init__(self, recipe: Recipe, timing: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """Each sample that is read for a survey is read within `timing()`."""
        self.recipe, self._timing = recipe, timing
        self._descriptor: Any = None
        self._readers: dict[str, RowReader] = {}
        self._surveys: dict[str, Survey] = {}
        self._split = Split(*recipe.split) if recipe.split else None
        self._divided: tuple[Any, Any, dict[str, Indices]] | None = None  # a descriptor, its "train", and the parts

    def traced(self, method: str, *arguments: Any) -> tuple[list[Any] | bytes, list[str]]:
        """Another method's result in a list, or its encoded error, and the data's paths that the call has used."""
        trace = Trace(self.recipe.template)
        outcome: list[Any] | bytes
        try:
            with trace.running():
                outcome = [getattr(self, method)(*arguments)]
        except LegationError as error:
            outcome = b"".join(encode_error(error, cause=True))
        return outcome, used_paths(self.recipe.folder, trace)

    def named_paths(self) -> list[str]:
        """Where the params say that the data lies. None of the site's code runs for this."""
        return named_paths(self.recipe.folder, self.recipe.template, self.recipe.written)

    def _build(self) -> Any:
        recipe = self.recipe
        os.chdir(recipe.folder)
        if recipe.folder not in sys.path:
            sys.path.insert(0, recipe.folder)
        seed_globals(0)
        build = find_template(recipe.template)
        arguments = arguments_for(build, recipe.written, recipe.guessed)
        seed_globals(0)  # again, as the import may have drawn
        try:
            return build(**arguments)
        except (Exception, SystemExit) as error:
            raise blame(f"Creating {recipe.template}", error) from error

    def _loaded(self) -> Any:
        if self._descriptor is None:
            self._descriptor = self._build()
        return self._descriptor

    def describe(self) -> dict[str, Any]:
        """What the descriptor declares, with None for what it leaves out."""
        descriptor = self._loaded()
        try:
            shapes = {name: declared([descriptor], name) for name in ("sample_shape", "target_shape")}
            names = declared([descriptor], "dataset_types")
            if names is None and hasattr(descriptor, "get_shard_dataset_types"):
                names = descriptor.get_shard_dataset_types()
            if not _has_datasets(descriptor):
                names = "train"
            if names and isinstance(names, str):
                names = [names]
            names = names and [str(name) for name in names]
            return {
                **{name: None if shape is None else parse_shape(shape) for name, shape in shapes.items()},
                "meanings": {key: tuple(vocabulary) for key, vocabulary in _vocabularies(descriptor).items()},
                "description": str(declared([descriptor], "dataset_description") or ""),
                "names": self._with_split(names),
            }
        except Exception as error:
            raise blame(f"Reading the attributes of {self.recipe.template}", error) from error

    def _with_split(self, names: list[str] | None) -> list[str] | None:
        if not self._split:
            return names
        if twice := [name for name in names or () if name in self._split.shares]:
            raise ConfigError(f'split makes "{twice[0]}", which the descriptor has already. Remove one of them.')
        return list(dict.fromkeys([*split_names(self._split), *(names or ())]))

    def summary(self) -> tuple[list[str], bool]:
        """What a reader has to say about its data, and whether each of its samples is a file to decode."""
        descriptor = self._loaded()
        return (descriptor.summary(), descriptor.reads_files) if isinstance(descriptor, Reader) else ([], False)

    def open(self, names: list[str]) -> dict[str, dict[str, Any]]:
        """Opens, in order, the datasets that are not open yet, and returns the survey of each name."""
        fresh = [name for name in names if name not in self._readers]
        for name in fresh:
            self._open(self._loaded(), name)
        if fresh and self._disturbed(list(self._readers)[:-1]):
            # The datasets share something that get_dataset changes, so each gets a descriptor of its own.
            for name in self._readers:
                self._open(self._build(), name)
            if disturbed := self._disturbed(list(self._readers)):
                self._readers.clear()
                raise ConfigError(
                    f'The samples of "{disturbed}" change when another dataset is opened. '
                    "Have get_dataset leave shared and global state alone."
                )
        return {name: asdict(self._surveys[name]) for name in names}

    def _dataset(self, descriptor: Any, name: str) -> tuple[Any, Indices | None]:
        """The descriptor's dataset that holds the one of this name, and which of its samples that has, if not all."""
        if not self._split or name not in split_names(self._split):
            return _get_dataset(descriptor, name), None
        if self._divided is None or self._divided[0] is not descriptor:
            whole = _get_dataset(descriptor, "train")
            try:
                self._divided = descriptor, whole, divide(RowReader(whole), self._split)
            except Exception as error:
                raise blame("Splitting the data", error) from error
        return self._divided[1], self._divided[2][name]

    def _open(self, descriptor: Any, name: str) -> None:
        dataset, picked = self._dataset(descriptor, name)
        try:
            reader = RowReader(dataset, picked)
            found = survey(reader, [dataset, descriptor], self.recipe.key, self._timing)
        except Exception as error:
            raise blame(f'Opening the dataset "{name}" of {self.recipe.template}', error) from error
        self._readers[name] = reader
        self._surveys[name] = replace(found, names_withheld=bool(field_names(found.structure) & names_from_files))

    def _disturbed(self, names: list[str]) -> str | None:
        for name in names:
            reader = RowReader(self._readers[name].dataset, self._readers[name].picked)
            now = survey(reader, [reader.dataset, self._descriptor], self.recipe.key, self._timing)
            if now.fingerprint != self._surveys[name].fingerprint:
                return name
        return None

    def verify(self, fingerprints: dict[str, str]) -> None:
        """Opens these datasets if need be, and refuses to go on if they hold other data."""
        if fingerprints.keys() - self._readers.keys():
            try:
                self.open(list(fingerprints))
            except (ConfigError, NotFound) as error:
                # The cause may quote the data, and so goes only to the site's log.
                raise DataChanged(
                    "The data that the envoy reported can no longer be opened. Its log says why."
                ) from error
        for name, fingerprint in fingerprints.items():
            if self._surveys[name].fingerprint != fingerprint:
                raise DataChanged(
                    f'A loader sees other samples in "{name}" than the envoy reported. If the data has changed, '
                    "restart the envoy. If the descriptor shuffles or lists files, seed it or sort them."
                )

    def arrays(self, most_bytes: int) -> dict[str, Any] | None:
        """Each open dataset's arrays, if all are plain arrays in memory and not too large. Otherwise None."""
        if not all(reader.in_memory for reader in self._readers.values()):
            return None
        arrays = {name: all_rows(reader.dataset) for name, reader in self._readers.items()}
        if size_of(arrays) > most_bytes:
            return None
        picks = {name: reader.picked for name, reader in self._readers.items() if reader.picked is not None}
        return arrays | {name: self._readers[name].dataset.get_batch(picked) for name, picked in picks.items()}

    def analysed(self, fingerprints: dict[str, str], name: str) -> dict[str, Any]:
        """A table's dataset as statistics see it."""
        self.verify(fingerprints)
        reader = self._readers[name]
        assert isinstance(reader.dataset, ReaderDataset)
        return reader.dataset.analysed(np.arange(reader.length) if reader.picked is None else reader.picked)

    def read(self, fingerprints: dict[str, str], name: str, indices: Indices, seed: int, view: View) -> list[Buffer]:
        self.verify(fingerprints)
        start = time.perf_counter()
        gc.disable()  # or it would walk the samples of a block again and again while they pile up
        try:
            reader = self._readers[name]
            rows = reader.read_to_send(indices, seed, view)
            return encode_part(Block(rows, len(indices), 0, time.perf_counter() - start, draws=reader.draws))
        except InvalidArgument as error:
            raise SampleError(str(error)) from None
        finally:
            gc.enable()


def _get_dataset(descriptor: Any, name: str) -> Any:
    seed_globals(0)
    try:
        dataset = descriptor.get_dataset(name) if _has_datasets(descriptor) else descriptor
    except (Exception, SystemExit) as error:
        raise NotFound(str(blame(f'get_dataset("{name}")', error))) from error
    if dataset is None:
        raise NotFound(f'get_dataset("{name}") returned None.')
    return dataset


def _vocabularies(descriptor: Any) -> dict[str, Vocabulary]:
    return descriptor.vocabularies if isinstance(descriptor, Reader) else {}


def _has_datasets(descriptor: Any) -> bool:
    """Tells whether a descriptor hands out datasets, or is itself the dataset, as in OpenFL 1.2."""
    method = getattr(type(descriptor), "get_dataset", ShardDescriptor.get_dataset)
    return method is not ShardDescriptor.get_dataset or not hasattr(descriptor, "__getitem__")
