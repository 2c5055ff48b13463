"""The parts of a submission, as the researcher gave them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Functions = dict[str, Callable[..., Any]]


class Work(NamedTuple):
    """What the sites are to run."""

    datasets: dict[str, str]
    """By operation."""
    functions: Functions
    """By operation. Private training has none."""
    weights: Any
    params: Any = None
    private: str = ""
    compress: Any = None


class Declared(NamedTuple):
    """What a site's operator is told beside that."""

    purpose: Any
    datasets: Any = ()
    files: Any = None
    roster: Mapping[str, str] = {}
