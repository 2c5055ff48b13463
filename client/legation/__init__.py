"""Legation: federated data streams and experiments.

Names are imported on first use, which keeps `import legation` and the command line quick.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from legation_shared.errors import (
    AccessDenied,
    BatchError,
    ConfigError,
    Conflict,
    DataChanged,
    ExperimentFailed,
    InvalidArgument,
    LegationError,
    NonDeterministic,
    NotFound,
    OutOfRange,
    SampleError,
    SourceError,
    StateMismatch,
    Timeout,
    Unavailable,
)

if TYPE_CHECKING:
    from legation import metrics, readers, splits, strategies
    from legation.data.combined import chain, greedy_join, zip
    from legation.data.download import download
    from legation.data.dummy import DummyShardDescriptor
    from legation.data.scatter import scatter_dataset, scatter_indices
    from legation.experiments.experiment import Experiment
    from legation.federation import Federation
    from legation.local import LocalFederation
    from legation.simulation import simulate
    from legation_envoy.experiments.site import Site
    from legation_shared.data.descriptor import ArrayDataset, ShardDataset, ShardDescriptor
    from legation_shared.order.determinism import guaranteed_determinism, non_deterministic
    from legation_shared.streams.dataset import Dataset
    from legation_shared.streams.stream import Stream

if sys.platform == "win32":
    _REFUSAL = "Legation runs on Linux and macOS; on Windows, install and run it inside WSL 2."
    _is_command = sys.argv[0] == "-m" or sys.argv[0].lower().endswith(("legation", "legation.exe"))
    raise SystemExit(_REFUSAL) if _is_command else ImportError(_REFUSAL)

_SUBMODULES = ("metrics", "pytorch", "readers", "splits", "strategies")
_HOMES = {
    "legation.data.scatter": ("scatter_dataset", "scatter_indices"),
    "legation.simulation": ("simulate",),
    "legation.data.combined": ("chain", "greedy_join", "zip"),
    "legation.experiments.experiment": ("Experiment",),
    "legation_envoy.experiments.site": ("Site",),
    "legation_shared.order.determinism": ("guaranteed_determinism", "non_deterministic"),
    "legation.federation": ("Federation",),
    "legation.local": ("LocalFederation",),
    "legation_shared.data.descriptor": ("ArrayDataset", "ShardDataset", "ShardDescriptor"),
    "legation.data.download": ("download",),
    "legation.data.dummy": ("DummyShardDescriptor",),
    "legation_shared.streams.dataset": ("Dataset",),
    "legation_shared.streams.stream": ("Stream",),
}

__all__ = [
    "AccessDenied",
    "ArrayDataset",
    "BatchError",
    "ConfigError",
    "Conflict",
    "DataChanged",
    "Dataset",
    "DummyShardDescriptor",
    "Experiment",
    "ExperimentFailed",
    "Federation",
    "InvalidArgument",
    "LegationError",
    "LocalFederation",
    "NonDeterministic",
    "NotFound",
    "OutOfRange",
    "SampleError",
    "ShardDataset",
    "ShardDescriptor",
    "Site",
    "SourceError",
    "StateMismatch",
    "Stream",
    "Timeout",
    "Unavailable",
    "chain",
    "download",
    "greedy_join",
    "guaranteed_determinism",
    "metrics",
    "non_deterministic",
    "readers",
    "scatter_dataset",
    "scatter_indices",
    "simulate",
    "splits",
    "strategies",
    "zip",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"legation.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(importlib.import_module(module), name))
    raise AttributeError(f"module 'legation' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
