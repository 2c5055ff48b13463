"""What a site's operator is told of an experiment beside its code."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Declared(NamedTuple):
    """As the researcher gave them."""

    purpose: Any
    datasets: Any
    files: Any
    roster: Mapping[str, str] = {}
