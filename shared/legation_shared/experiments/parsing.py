"""Checks the messages that another party sent."""

import re
from functools import cache
from typing import Any, TypeVar

import pydantic

from legation_shared.config import explain
from legation_shared.encoding import decode
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import MAX_SOURCE_BYTES, Job
from legation_shared.identity.principal import check_name

T = TypeVar("T")
ID_PATTERN = "[0-9a-f]" * 32  # for glob
_MAX_NAME = 256
_adapter = cache(pydantic.TypeAdapter)


def parse(kind: type[T], fields: Any) -> T:
    try:
        parsed: T = _adapter(kind).validate_python(fields)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        raise InvalidArgument(explain(error)[:1000]) from None
    return parsed


def parse_job(fields: Any) -> Job:
    job = parse(Job, fields)
    check_name("user", job.user)
    check_name("experiment", job.name)
    if (size := sum(len(path) + len(text) for path, text in job.files.items())) > MAX_SOURCE_BYTES:
        raise InvalidArgument(
            f"The source has {size:,} characters; the limit is {MAX_SOURCE_BYTES:,}. Have the sites install "
            "large packages, and pass large values in params."
        )
    if (job.params or not job.outline) and not isinstance(decode(job.params), dict):
        raise InvalidArgument("The params are not a dict.")
    if any(len(name) > _MAX_NAME for name in (*job.functions.values(), *job.datasets.values(), job.origin)):
        raise InvalidArgument(f"The name of a function or dataset has over {_MAX_NAME} characters. Shorten it.")
    for path, text in job.files.items():
        if "\r" in text:  # Python would start a new line there, where a reviewer sees none
            raise InvalidArgument(f"{path!r:.100} holds a carriage return; expected line feeds only.")
        if not re.fullmatch(r"(\w{1,100}/){0,16}\w{1,100}\.py", path):
            raise InvalidArgument(f"{path!r:.100} is not the path of a module.")
    if (
        set(job.functions) not in ({"run"}, {"train"}, {"train", "validate"})
        or job.functions.keys() != job.datasets.keys()
    ):
        raise InvalidArgument("A job has either one function to run, or one to train and perhaps one to validate.")
    return job


def check_id(text: Any) -> str:
    """Ids and state keys become file names."""
    if not isinstance(text, str) or not re.fullmatch(r"[0-9a-f]{32}", text):
        raise InvalidArgument(f"{text!r:.100} is not an id of 32 hex digits.")
    return text
