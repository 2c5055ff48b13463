"""The director's settings, from director.yaml and flags."""

from pathlib import Path
from typing import Annotated, Any

import pydantic

from legation_shared.config import Settings, read_yaml, validate, without_ignored
from legation_shared.data.shapes import Shape, parse_shape
from legation_shared.errors import ConfigError
from legation_shared.wire.address import DEFAULT_DIRECTOR_PORT, join_address

_IGNORED = ("install_requirements", "review_experiment", "listen_ip", "listen_addr", "envoy_health_check_period")

OptionalShape = Annotated[Shape | None, pydantic.BeforeValidator(lambda given: parse_shape(given) or None)]


class DirectorSettings(Settings):
    listen_host: str = "127.0.0.1"
    listen_port: int = pydantic.Field(DEFAULT_DIRECTOR_PORT, ge=0, le=65535)
    advertise: str | None = None
    certificate_days: float = pydantic.Field(730, gt=0, le=3650)
    sample_shape: OptionalShape = None
    target_shape: OptionalShape = None

    @property
    def listen(self) -> str | None:
        given = {"listen_host", "listen_port"} & self.model_fields_set
        return join_address(self.listen_host, self.listen_port) if given else None


def load_settings(path: Path | None) -> DirectorSettings:
    """The keys may stand under `settings:`, as OpenFL has them, or at the top."""
    document = read_yaml(path) if path else {}
    given: Any = (document.pop("settings") or {}) if "settings" in document else {}
    if not isinstance(given, dict):
        raise ConfigError(f"{path}: settings is {given!r}; expected keys with values.")
    if twice := sorted(given.keys() & document.keys()):
        raise ConfigError(f"{path}: {', '.join(twice)} stands both under settings and outside it. Keep one.")
    return validate(DirectorSettings, without_ignored(path, given | document, _IGNORED), path)
