from legation_protos.v1 import data_pb2 as _data_pb2
from legation_protos.v1 import director_pb2 as _director_pb2
from legation_protos.v1 import exchange_pb2 as _exchange_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Plan(_message.Message):
    __slots__ = ("sites", "seed", "rounds", "strategy", "strategy_settings", "fraction", "min_sites", "round_timeout", "best", "keep_rounds", "patience", "paths")
    class StrategySettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class PathsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SITES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_SETTINGS_FIELD_NUMBER: _ClassVar[int]
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    MIN_SITES_FIELD_NUMBER: _ClassVar[int]
    ROUND_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    KEEP_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    sites: _containers.RepeatedScalarFieldContainer[str]
    seed: int
    rounds: int
    strategy: str
    strategy_settings: _containers.ScalarMap[str, float]
    fraction: float
    min_sites: int
    round_timeout: float
    best: _containers.RepeatedScalarFieldContainer[str]
    keep_rounds: int
    patience: int
    paths: _containers.ScalarMap[str, str]
    def __init__(self, sites: _Optional[_Iterable[str]] = ..., seed: _Optional[int] = ..., rounds: _Optional[int] = ..., strategy: _Optional[str] = ..., strategy_settings: _Optional[_Mapping[str, float]] = ..., fraction: _Optional[float] = ..., min_sites: _Optional[int] = ..., round_timeout: _Optional[float] = ..., best: _Optional[_Iterable[str]] = ..., keep_rounds: _Optional[int] = ..., patience: _Optional[int] = ..., paths: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Submission(_message.Message):
    __slots__ = ("id", "plan", "job", "signed", "uploaded_weights")
    ID_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    SIGNED_FIELD_NUMBER: _ClassVar[int]
    UPLOADED_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    plan: Plan
    job: _exchange_pb2.Job
    signed: _exchange_pb2.Signed
    uploaded_weights: str
    def __init__(self, id: _Optional[str] = ..., plan: _Optional[_Union[Plan, _Mapping]] = ..., job: _Optional[_Union[_exchange_pb2.Job, _Mapping]] = ..., signed: _Optional[_Union[_exchange_pb2.Signed, _Mapping]] = ..., uploaded_weights: _Optional[str] = ...) -> None: ...

class ExperimentRequest(_message.Message):
    __slots__ = ("experiment", "wait_seconds", "round")
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    wait_seconds: float
    round: int
    def __init__(self, experiment: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., round: _Optional[int] = ...) -> None: ...

class ExperimentIds(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class FateList(_message.Message):
    __slots__ = ("deleted", "outcomes")
    class OutcomesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DELETED_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    deleted: _containers.RepeatedScalarFieldContainer[str]
    outcomes: _containers.ScalarMap[str, str]
    def __init__(self, deleted: _Optional[_Iterable[str]] = ..., outcomes: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ("experiment", "id", "text")
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    id: str
    text: str
    def __init__(self, experiment: _Optional[str] = ..., id: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class ResumeRequest(_message.Message):
    __slots__ = ("experiment", "rounds", "sites", "id", "signed")
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SIGNED_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    rounds: int
    sites: _containers.RepeatedScalarFieldContainer[str]
    id: str
    signed: _exchange_pb2.Signed
    def __init__(self, experiment: _Optional[str] = ..., rounds: _Optional[int] = ..., sites: _Optional[_Iterable[str]] = ..., id: _Optional[str] = ..., signed: _Optional[_Union[_exchange_pb2.Signed, _Mapping]] = ...) -> None: ...

class ShareRequest(_message.Message):
    __slots__ = ("experiment", "user", "shared")
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    user: str
    shared: bool
    def __init__(self, experiment: _Optional[str] = ..., user: _Optional[str] = ..., shared: bool = ...) -> None: ...

class CallRequest(_message.Message):
    __slots__ = ("experiment", "number", "size", "signed")
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SIGNED_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    number: int
    size: int
    signed: _exchange_pb2.Signed
    def __init__(self, experiment: _Optional[str] = ..., number: _Optional[int] = ..., size: _Optional[int] = ..., signed: _Optional[_Union[_exchange_pb2.Signed, _Mapping]] = ...) -> None: ...

class FilePart(_message.Message):
    __slots__ = ("sha256", "size", "offset")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    sha256: str
    size: int
    offset: int
    def __init__(self, sha256: _Optional[str] = ..., size: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class FileParts(_message.Message):
    __slots__ = ("parts",)
    PARTS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[FilePart]
    def __init__(self, parts: _Optional[_Iterable[_Union[FilePart, _Mapping]]] = ...) -> None: ...

class DownloadRequest(_message.Message):
    __slots__ = ("experiment", "sha256", "offset")
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    sha256: str
    offset: int
    def __init__(self, experiment: _Optional[str] = ..., sha256: _Optional[str] = ..., offset: _Optional[int] = ...) -> None: ...

class Experiment(_message.Message):
    __slots__ = ("id", "name", "user", "status", "round", "rounds", "best_round", "seed", "sites", "waiting_for", "error", "metrics", "remarks", "progress", "awaits_call", "shared_with", "has_withheld_error")
    class WaitingForEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class ProgressEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    BEST_ROUND_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    REMARKS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    AWAITS_CALL_FIELD_NUMBER: _ClassVar[int]
    SHARED_WITH_FIELD_NUMBER: _ClassVar[int]
    HAS_WITHHELD_ERROR_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    user: str
    status: str
    round: int
    rounds: int
    best_round: int
    seed: int
    sites: _containers.RepeatedScalarFieldContainer[str]
    waiting_for: _containers.ScalarMap[str, str]
    error: str
    metrics: _containers.ScalarMap[str, float]
    remarks: _containers.RepeatedScalarFieldContainer[str]
    progress: _containers.ScalarMap[str, str]
    awaits_call: bool
    shared_with: _containers.RepeatedScalarFieldContainer[str]
    has_withheld_error: bool
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., user: _Optional[str] = ..., status: _Optional[str] = ..., round: _Optional[int] = ..., rounds: _Optional[int] = ..., best_round: _Optional[int] = ..., seed: _Optional[int] = ..., sites: _Optional[_Iterable[str]] = ..., waiting_for: _Optional[_Mapping[str, str]] = ..., error: _Optional[str] = ..., metrics: _Optional[_Mapping[str, float]] = ..., remarks: _Optional[_Iterable[str]] = ..., progress: _Optional[_Mapping[str, str]] = ..., awaits_call: bool = ..., shared_with: _Optional[_Iterable[str]] = ..., has_withheld_error: bool = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("experiment", "part", "which", "held_size", "held_sha256")
    class Part(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SETTINGS: _ClassVar[FetchRequest.Part]
        METRICS: _ClassVar[FetchRequest.Part]
        LOG: _ClassVar[FetchRequest.Part]
        WEIGHTS: _ClassVar[FetchRequest.Part]
        RESULTS: _ClassVar[FetchRequest.Part]
        SOURCE: _ClassVar[FetchRequest.Part]
    SETTINGS: FetchRequest.Part
    METRICS: FetchRequest.Part
    LOG: FetchRequest.Part
    WEIGHTS: FetchRequest.Part
    RESULTS: FetchRequest.Part
    SOURCE: FetchRequest.Part
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    WHICH_FIELD_NUMBER: _ClassVar[int]
    HELD_SIZE_FIELD_NUMBER: _ClassVar[int]
    HELD_SHA256_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    part: FetchRequest.Part
    which: str
    held_size: int
    held_sha256: bytes
    def __init__(self, experiment: _Optional[str] = ..., part: _Optional[_Union[FetchRequest.Part, str]] = ..., which: _Optional[str] = ..., held_size: _Optional[int] = ..., held_sha256: _Optional[bytes] = ...) -> None: ...

class Fetched(_message.Message):
    __slots__ = ("sizes", "round", "plan", "job", "form", "metrics", "events", "source", "charged", "goes_on")
    class Event(_message.Message):
        __slots__ = ("time", "text")
        TIME_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        time: float
        text: str
        def __init__(self, time: _Optional[float] = ..., text: _Optional[str] = ...) -> None: ...
    SIZES_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    FORM_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CHARGED_FIELD_NUMBER: _ClassVar[int]
    GOES_ON_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    round: int
    plan: Plan
    job: _exchange_pb2.Job
    form: _exchange_pb2.Form
    metrics: _containers.RepeatedScalarFieldContainer[str]
    events: _containers.RepeatedCompositeFieldContainer[Fetched.Event]
    source: str
    charged: _containers.RepeatedScalarFieldContainer[str]
    goes_on: bool
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., round: _Optional[int] = ..., plan: _Optional[_Union[Plan, _Mapping]] = ..., job: _Optional[_Union[_exchange_pb2.Job, _Mapping]] = ..., form: _Optional[_Union[_exchange_pb2.Form, _Mapping]] = ..., metrics: _Optional[_Iterable[str]] = ..., events: _Optional[_Iterable[_Union[Fetched.Event, _Mapping]]] = ..., source: _Optional[str] = ..., charged: _Optional[_Iterable[str]] = ..., goes_on: bool = ...) -> None: ...
