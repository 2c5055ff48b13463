from legation_protos.v1 import data_pb2 as _data_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InviteRequest(_message.Message):
    __slots__ = ("role", "name", "public_key", "valid_seconds")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    VALID_SECONDS_FIELD_NUMBER: _ClassVar[int]
    role: str
    name: str
    public_key: str
    valid_seconds: float
    def __init__(self, role: _Optional[str] = ..., name: _Optional[str] = ..., public_key: _Optional[str] = ..., valid_seconds: _Optional[float] = ...) -> None: ...

class EnrolRequest(_message.Message):
    __slots__ = ("public_key", "site")
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    public_key: str
    site: str
    def __init__(self, public_key: _Optional[str] = ..., site: _Optional[str] = ...) -> None: ...

class RevokeRequest(_message.Message):
    __slots__ = ("role", "name")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    role: str
    name: str
    def __init__(self, role: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class CheckReply(_message.Message):
    __slots__ = ("time", "online", "trouble")
    TIME_FIELD_NUMBER: _ClassVar[int]
    ONLINE_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    time: float
    online: bool
    trouble: str
    def __init__(self, time: _Optional[float] = ..., online: bool = ..., trouble: _Optional[str] = ...) -> None: ...

class Certificate(_message.Message):
    __slots__ = ("pem", "director_address")
    PEM_FIELD_NUMBER: _ClassVar[int]
    DIRECTOR_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    pem: str
    director_address: str
    def __init__(self, pem: _Optional[str] = ..., director_address: _Optional[str] = ...) -> None: ...

class ListSitesRequest(_message.Message):
    __slots__ = ("min_online", "wait_seconds", "collection")
    MIN_ONLINE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    min_online: int
    wait_seconds: float
    collection: str
    def __init__(self, min_online: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., collection: _Optional[str] = ...) -> None: ...

class SiteList(_message.Message):
    __slots__ = ("sites",)
    SITES_FIELD_NUMBER: _ClassVar[int]
    sites: _containers.RepeatedCompositeFieldContainer[Site]
    def __init__(self, sites: _Optional[_Iterable[_Union[Site, _Mapping]]] = ...) -> None: ...

class Site(_message.Message):
    __slots__ = ("name", "online", "report", "address", "key")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ONLINE_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    name: str
    online: bool
    report: CollectionReport
    address: str
    key: str
    def __init__(self, name: _Optional[str] = ..., online: bool = ..., report: _Optional[_Union[CollectionReport, _Mapping]] = ..., address: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class SiteReport(_message.Message):
    __slots__ = ("instance", "address", "collections")
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    COLLECTIONS_FIELD_NUMBER: _ClassVar[int]
    instance: str
    address: str
    collections: _containers.RepeatedCompositeFieldContainer[CollectionReport]
    def __init__(self, instance: _Optional[str] = ..., address: _Optional[str] = ..., collections: _Optional[_Iterable[_Union[CollectionReport, _Mapping]]] = ...) -> None: ...

class CollectionReport(_message.Message):
    __slots__ = ("name", "description", "sample_shape", "target_shape", "datasets", "vocabularies", "trouble", "down", "max_experiments", "budget", "charged")
    class VocabulariesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Vocabulary
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Vocabulary, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_SHAPE_FIELD_NUMBER: _ClassVar[int]
    TARGET_SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATASETS_FIELD_NUMBER: _ClassVar[int]
    VOCABULARIES_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    DOWN_FIELD_NUMBER: _ClassVar[int]
    MAX_EXPERIMENTS_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    CHARGED_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    sample_shape: _containers.RepeatedScalarFieldContainer[str]
    target_shape: _containers.RepeatedScalarFieldContainer[str]
    datasets: _containers.RepeatedCompositeFieldContainer[_data_pb2.DatasetInfo]
    vocabularies: _containers.MessageMap[str, Vocabulary]
    trouble: str
    down: bool
    max_experiments: int
    budget: Budget
    charged: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., sample_shape: _Optional[_Iterable[str]] = ..., target_shape: _Optional[_Iterable[str]] = ..., datasets: _Optional[_Iterable[_Union[_data_pb2.DatasetInfo, _Mapping]]] = ..., vocabularies: _Optional[_Mapping[str, Vocabulary]] = ..., trouble: _Optional[str] = ..., down: bool = ..., max_experiments: _Optional[int] = ..., budget: _Optional[_Union[Budget, _Mapping]] = ..., charged: _Optional[_Iterable[str]] = ...) -> None: ...

class Budget(_message.Message):
    __slots__ = ("epsilon", "delta")
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    epsilon: float
    delta: float
    def __init__(self, epsilon: _Optional[float] = ..., delta: _Optional[float] = ...) -> None: ...

class Vocabulary(_message.Message):
    __slots__ = ("digest", "line")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    digest: str
    line: str
    def __init__(self, digest: _Optional[str] = ..., line: _Optional[str] = ...) -> None: ...

class RetireRequest(_message.Message):
    __slots__ = ("site",)
    SITE_FIELD_NUMBER: _ClassVar[int]
    site: str
    def __init__(self, site: _Optional[str] = ...) -> None: ...

class Briefing(_message.Message):
    __slots__ = ("withdrawn_keys", "experiments", "tunnels", "revocations", "deletions", "refused", "questions")
    class RevocationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class RefusedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    WITHDRAWN_KEYS_FIELD_NUMBER: _ClassVar[int]
    EXPERIMENTS_FIELD_NUMBER: _ClassVar[int]
    TUNNELS_FIELD_NUMBER: _ClassVar[int]
    REVOCATIONS_FIELD_NUMBER: _ClassVar[int]
    DELETIONS_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    withdrawn_keys: _containers.RepeatedScalarFieldContainer[str]
    experiments: _containers.RepeatedScalarFieldContainer[str]
    tunnels: _containers.RepeatedScalarFieldContainer[str]
    revocations: _containers.ScalarMap[str, int]
    deletions: int
    refused: _containers.ScalarMap[str, str]
    questions: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, withdrawn_keys: _Optional[_Iterable[str]] = ..., experiments: _Optional[_Iterable[str]] = ..., tunnels: _Optional[_Iterable[str]] = ..., revocations: _Optional[_Mapping[str, int]] = ..., deletions: _Optional[int] = ..., refused: _Optional[_Mapping[str, str]] = ..., questions: _Optional[_Iterable[str]] = ...) -> None: ...
