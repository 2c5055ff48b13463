from legation_protos.v1 import data_pb2 as _data_pb2
from legation_protos.v1 import director_pb2 as _director_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ExperimentIds(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class ExperimentRequest(_message.Message):
    __slots__ = ("experiment", "wait_seconds")
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    wait_seconds: float
    def __init__(self, experiment: _Optional[str] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class Experiment(_message.Message):
    __slots__ = ("id", "name", "user", "status", "round", "rounds", "best_round", "seed", "sites", "waiting_for", "error", "metrics", "remarks")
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
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., user: _Optional[str] = ..., status: _Optional[str] = ..., round: _Optional[int] = ..., rounds: _Optional[int] = ..., best_round: _Optional[int] = ..., seed: _Optional[int] = ..., sites: _Optional[_Iterable[str]] = ..., waiting_for: _Optional[_Mapping[str, str]] = ..., error: _Optional[str] = ..., metrics: _Optional[_Mapping[str, float]] = ..., remarks: _Optional[_Iterable[str]] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("experiment", "part", "which")
    class Part(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SOURCE: _ClassVar[FetchRequest.Part]
        METRICS: _ClassVar[FetchRequest.Part]
        LOG: _ClassVar[FetchRequest.Part]
        WEIGHTS: _ClassVar[FetchRequest.Part]
        RESULT: _ClassVar[FetchRequest.Part]
    SOURCE: FetchRequest.Part
    METRICS: FetchRequest.Part
    LOG: FetchRequest.Part
    WEIGHTS: FetchRequest.Part
    RESULT: FetchRequest.Part
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    WHICH_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    part: FetchRequest.Part
    which: str
    def __init__(self, experiment: _Optional[str] = ..., part: _Optional[_Union[FetchRequest.Part, str]] = ..., which: _Optional[str] = ...) -> None: ...
