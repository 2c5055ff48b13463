"""An experiment as a site knows it, and its limits."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.encoding import decode, encode
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.forms import Form, Tie
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.private import parse_private
from legation_shared.experiments.tensors import Metadata
from legation_shared.experiments.weights import Entry
from legation_shared.identity.principal import DEFAULT_COLLECTION, check_name

MAIN_MODULE = "legation_experiment"
MAX_SOURCE_BYTES = 4 << 20
MAX_JOB_BYTES = 64 << 20  # without its params
MAX_PARAMS_BYTES = 460 << 20
MAX_RESULT_BYTES = 2 << 30
MAX_ATTACHMENTS = 10_000
MAX_ATTACHED_BYTES = 1 << 40
MAX_TEXT = 64 << 10
ID_PATTERN = "[0-9a-f]" * 32  # for glob
FEWEST_IN_A_SUM = 3
_MAX_ROSTER = 1000
_MAX_NAME = 256
_MAX_PATH = 1000
_MAX_PURPOSE = 1000
_MAX_DATASETS = 64
_MAX_PACKAGES = 1000
_KINDS = ({"run"}, {"call"}, {"train"}, {"validate"}, {"train", "validate"})

Outcome = Literal["finished", "failed", "cancelled"]


class Attachment(NamedTuple):
    """One of the files that `files=` delivers."""

    name: str
    path: str
    """Within the folder of that name."""
    size: int
    sha256: str
    alone: bool = False
    """Whether the name stands for this file, and not for the folder."""


@dataclass(frozen=True)
class Job:
    """Its fields, as `stored` gives them, are a stored format."""

    user: str
    name: str
    files: dict[str, str]
    """Source text by relative path."""
    functions: dict[str, str]
    """For each operation, its name in the main module. "call" is "run" with other params each time."""
    datasets: dict[str, str]
    params: bytes
    seed: int
    deterministic: bool
    tensors: list[Entry]
    torch: bool
    metadata: Metadata = None
    ties: list[Tie] = field(default_factory=list)
    origin: str = ""
    """Set by the director: a digest of the first weights, and of the settings that shape the later ones."""
    outline: str = ""
    """In a proposal, stands for params that are too large to hold before approval."""
    attachments: list[Attachment] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    """Those that the source is sure to import."""
    controls: bool = False
    """Whether training also sends and returns SCAFFOLD's control variates."""
    collection: str = DEFAULT_COLLECTION
    purpose: str = ""
    further_datasets: list[str] = field(default_factory=list)
    """Those that its code may read beside the operations' own."""
    roster: dict[str, str] = field(default_factory=dict)
    """If its answers are masked: each site, with the id of its key."""
    private: str = ""
    """For private training, a `Private` as JSON. It then has no source, and its params are the graphs' constants."""
    compress: str = ""
    """With "int8", changes of the weights are rounded to steps."""

    @cached_property
    def form(self) -> Form:
        return Form(self.tensors, self.torch, self.metadata, self.ties)

    def digest(self, any_params: bool = False) -> str:
        """Covers the user, the code and what that is given."""
        parts: list[Any] = [sorted(part.items()) for part in (self.files, self.functions, self.datasets)]
        if self.attachments:
            parts.append(self.attachments)
        if self.collection != DEFAULT_COLLECTION:
            parts.append({"collection": self.collection})
        if self.further_datasets:
            parts.append({"datasets": self.further_datasets})
        if self.roster:
            parts.append({"roster": sorted(self.roster.items())})
        if self.private:
            parts.append({"private": self.private})
        params = self.outline or self.params
        return digest_of([self.user, parts, None if any_params else params])

    @property
    def all_datasets(self) -> list[str]:
        return list(dict.fromkeys([*self.datasets.values(), *self.further_datasets]))

    def required_datasets(self, operations: Collection[str]) -> dict[str, str]:
        """By operation, those that a site must have. A call may do without any."""
        return {name: self.datasets[name] for name in ("train", "validate") if name in operations}

    def stored(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def chosen(self) -> dict[str, Any]:
        """The fields that differ from their defaults, so that a field of a later release changes no checksum."""
        defaults = {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(self)}
        return {name: value for name, value in self.stored().items() if value != defaults[name]}

    @staticmethod
    def from_stored(stored: dict[str, Any]) -> "Job":
        return parse(Job, stored)

    def to_message(self) -> pb.Job:
        """Without the params, which travel after it."""
        return pb.Job(
            user=self.user,
            name=self.name,
            sources=[pb.Job.Source(path=path, text=text) for path, text in self.files.items()],
            operations=[
                pb.Job.Operation(name=name, function=function, dataset=self.datasets[name])
                for name, function in self.functions.items()
            ],
            params_size=len(self.params),
            seed=self.seed,
            deterministic=self.deterministic,
            form=self.form.to_message(),
            origin=self.origin,
            outline=self.outline,
            attachments=[pb.Job.Attachment(**attachment._asdict()) for attachment in self.attachments],
            packages=self.packages,
            controls=self.controls,
            collection=self.collection,
            purpose=self.purpose,
            further_datasets=self.further_datasets,
            roster=self.roster,
            private=self.private,
            compress=self.compress,
        )

    @staticmethod
    def from_message(message: pb.Job, params: bytes) -> "Job":
        """Also checks it, as it comes from another party."""
        form = Form.from_message(message.form)
        job = Job(
            user=message.user,
            name=message.name,
            files={source.path: source.text for source in message.sources},
            functions={operation.name: operation.function for operation in message.operations},
            datasets={operation.name: operation.dataset for operation in message.operations},
            params=params,
            seed=message.seed,
            deterministic=message.deterministic,
            tensors=form.tensors,
            torch=form.torch,
            metadata=form.metadata,
            ties=form.ties,
            origin=message.origin,
            outline=message.outline,
            attachments=[Attachment(a.name, a.path, a.size, a.sha256, a.alone) for a in message.attachments],
            packages=list(message.packages),
            controls=message.controls,
            collection=message.collection or DEFAULT_COLLECTION,
            purpose=message.purpose,
            further_datasets=list(message.further_datasets),
            roster=dict(sorted(message.roster.items())),
            private=message.private,
            compress=message.compress,
        )
        job.check()
        return job

    def check(self) -> None:
        check_name("user", self.user)
        check_name("experiment", self.name)
        check_name("collection", self.collection)
        _check_source(self.files)
        if self.private:
            if self.files or self.attachments or self.controls:
                raise InvalidArgument(
                    "Private training runs no code of the user's, so it takes no source, files or Scaffold."
                )
            parse_private(self.private).check(self.functions, self.tensors or None)
        if self.roster:
            _check_roster(self.roster, self.functions)
        if self.compress not in ("", "int8"):
            raise InvalidArgument(f'compress is {self.compress!r:.100}; expected "int8" or None.')
        if self.compress and (self.roster or self.private):
            raise InvalidArgument(
                'compress="int8" cannot be combined with secure=True: masked values are 64 random bits each, however '
                "they were rounded. Leave one out."
            )
        check_attachments(self.attachments)
        if (self.params or not self.outline) and not isinstance(decode(self.params), dict):
            raise InvalidArgument("The params are not a dict.")
        if set(self.functions) not in _KINDS:
            raise InvalidArgument(
                f"The job has the operations {sorted(self.functions)!r:.200}; this release knows train and validate, "
                "or run, or call."
            )
        if len(self.purpose) > _MAX_PURPOSE or len(self.further_datasets) > _MAX_DATASETS:
            raise InvalidArgument(
                f"purpose has {len(self.purpose):,} characters and datasets {len(self.further_datasets):,} names; "
                f"the limits are {_MAX_PURPOSE:,} and {_MAX_DATASETS}."
            )
        if any(len(name) > _MAX_NAME for name in (*self.functions.values(), *self.all_datasets, self.origin)):
            raise InvalidArgument(f"The name of a function or dataset has over {_MAX_NAME} characters. Shorten it.")
        if len(self.packages) > _MAX_PACKAGES or not all(re.fullmatch(r"\w{1,100}", name) for name in self.packages):
            raise InvalidArgument(f"Expected the plain names of at most {_MAX_PACKAGES:,} packages.")


def _check_roster(roster: dict[str, str], operations: Collection[str]) -> None:
    for site, key in roster.items():
        check_name("site", site)
        check_sha256(key)
    if not FEWEST_IN_A_SUM <= len(set(roster.values())) == len(roster) <= _MAX_ROSTER:
        raise InvalidArgument(
            f"secure=True has {len(roster)} site(s); it needs {FEWEST_IN_A_SUM} to {_MAX_ROSTER:,}, each with its own "
            "key. With two, either could take its own update from the sum and have the other's."
        )
    if "run" in operations or "call" in operations:
        raise InvalidArgument("A call returns each site's own result, so it cannot be masked.")


def _check_source(files: dict[str, str]) -> None:
    if (size := sum(len(path) + len(text) for path, text in files.items())) > MAX_SOURCE_BYTES:
        raise InvalidArgument(
            f"The source has {size:,} characters; the limit is {MAX_SOURCE_BYTES:,}. Have the sites install "
            "large packages, and pass large values in params."
        )
    for path, text in files.items():
        if "\r" in text:  # Python would start a new line there, where a reviewer sees none
            raise InvalidArgument(f"{path!r:.100} holds a carriage return; expected line feeds only.")
        if not re.fullmatch(r"(\w{1,100}/){0,16}\w{1,100}\.py", path):
            raise InvalidArgument(f"{path!r:.100} is not the path of a module.")


def check_attachments(attachments: list[Attachment]) -> None:
    size = sum(attachment.size for attachment in attachments)
    if len(attachments) > MAX_ATTACHMENTS or size > MAX_ATTACHED_BYTES:
        raise InvalidArgument(
            f"files holds {len(attachments):,} files of {size:,} bytes; the limits are {MAX_ATTACHMENTS:,} and "
            f"{MAX_ATTACHED_BYTES:,}. Deliver only what the task needs."
        )
    places: set[tuple[str, ...]] = set()
    folders: set[tuple[str, ...]] = set()
    for name, path, _, sha256, _ in attachments:
        parts = check_name("file", name), *path.split("/")
        if len(path) > _MAX_PATH or not path.isprintable() or {"", ".", ".."} & set(parts):
            raise InvalidArgument(f'{path!r:.100} in "{name}" is not a plain path within a folder. Rename it.')
        check_sha256(sha256)
        places.add(parts)
        folders.update(parts[:depth] for depth in range(1, len(parts)))
    if len(places) < len(attachments) or places & folders:
        raise InvalidArgument("files names one place twice.")


def check_size(what: str, size: int, limit: int) -> int:
    if size > limit:
        raise InvalidArgument(f"{what} take {size:,} bytes; the limit is {limit:,}. Pass large things in files=.")
    return size


def check_id(text: str) -> str:
    """Ids and state keys become file names."""
    if not re.fullmatch(r"[0-9a-f]{32}", text):
        raise InvalidArgument(f"{text!r:.100} is not an id of 32 hex digits.")
    return text


def check_sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise InvalidArgument(f"{text!r:.100} is not a SHA-256 in hex.")
    return text


def digest_of(value: Any) -> str:
    digest = hashlib.sha256()
    for buffer in encode(value):
        digest.update(buffer)
    return digest.hexdigest()


def listing(files: dict[str, str]) -> str:
    """The main module, then the user's own modules, as one text."""
    others = (f"\n\n# ---- {path} ----\n{text}" for path, text in files.items() if path != f"{MAIN_MODULE}.py")
    return files.get(f"{MAIN_MODULE}.py", "") + "".join(others)
