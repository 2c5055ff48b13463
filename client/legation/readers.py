"""Readers for files. Each class is a descriptor for `template:`; each function gives its dataset here.

A function takes the arguments of its class, with the path of one dataset.
"""

from collections.abc import Mapping
from typing import Any

from legation_envoy.readers.arrays import Numpy
from legation_envoy.readers.images import ImageFolder
from legation_envoy.readers.tables.reader import Table
from legation_envoy.readers.text.reader import Text
from legation_envoy.readers.tfrecord.features import (
    FixedLenFeature,
    ImageFeature,
    RawFeature,
    SequenceFeature,
    VarLenFeature,
)
from legation_envoy.readers.tfrecord.reader import TFRecord
from legation_envoy.readers.volumes.reader import Volumes
from legation_shared.streams.dataset import Dataset

__all__ = [
    "FixedLenFeature",
    "ImageFeature",
    "ImageFolder",
    "Numpy",
    "RawFeature",
    "SequenceFeature",
    "TFRecord",
    "Table",
    "Text",
    "VarLenFeature",
    "Volumes",
    "image_folder",
    "numpy",
    "table",
    "text",
    "tfrecord",
    "volumes",
]


def tfrecord(path: Any, features: Mapping[str, Any] | None = None, *arguments: Any, **options: Any) -> Dataset:
    """See `TFRecord`."""
    return Dataset(TFRecord({"train": path}, features, *arguments, **options).get_dataset())


def numpy(path: Any, *arguments: Any, **options: Any) -> Dataset:
    """See `Numpy`."""
    return Dataset(Numpy({"train": path}, *arguments, **options).get_dataset())


def table(path: Any, *arguments: Any, **options: Any) -> Dataset:
    """See `Table`."""
    return Dataset(Table({"train": path}, *arguments, **options).get_dataset())


def image_folder(path: Any, *arguments: Any, **options: Any) -> Dataset:
    """See `ImageFolder`."""
    return Dataset(ImageFolder({"train": path}, *arguments, **options).get_dataset())


def volumes(path: Any, masks: Any = None, **options: Any) -> Dataset:
    """See `Volumes`."""
    return Dataset(Volumes({"train": path}, masks, **options).get_dataset())


def text(path: Any, *arguments: Any, **options: Any) -> Dataset:
    """See `Text`."""
    return Dataset(Text({"train": path}, *arguments, **options).get_dataset())
