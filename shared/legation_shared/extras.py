"""Optional packages."""

from collections.abc import Iterator
from contextlib import contextmanager

from legation_shared.errors import ConfigError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports of an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f'This needs the package "{error.name}". Install Legation with its "{extra}" extra: '
            f'pip install ".[{extra}]" in a clone.'
        ) from None
