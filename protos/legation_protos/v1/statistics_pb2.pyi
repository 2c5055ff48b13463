from legation_protos.v1 import data_pb2 as _data_pb2
from legation_protos.v1 import exchange_pb2 as _exchange_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Question(_message.Message):
    __slots__ = ("id", "user", "collection", "dataset", "sites", "roster", "columns", "where", "kind", "subjects", "by", "numbers", "terms", "family")
    class Column(_message.Message):
        __slots__ = ("name", "type", "levels")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        LEVELS_FIELD_NUMBER: _ClassVar[int]
        name: str
        type: str
        levels: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., levels: _Optional[_Iterable[str]] = ...) -> None: ...
    class Term(_message.Message):
        __slots__ = ("factors",)
        FACTORS_FIELD_NUMBER: _ClassVar[int]
        factors: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, factors: _Optional[_Iterable[str]] = ...) -> None: ...
    class RosterEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SUBJECTS_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    id: str
    user: str
    collection: str
    dataset: str
    sites: _containers.RepeatedScalarFieldContainer[str]
    roster: _containers.ScalarMap[str, str]
    columns: _containers.RepeatedCompositeFieldContainer[Question.Column]
    where: Filter
    kind: str
    subjects: _containers.RepeatedScalarFieldContainer[str]
    by: str
    numbers: _containers.RepeatedScalarFieldContainer[float]
    terms: _containers.RepeatedCompositeFieldContainer[Question.Term]
    family: str
    def __init__(self, id: _Optional[str] = ..., user: _Optional[str] = ..., collection: _Optional[str] = ..., dataset: _Optional[str] = ..., sites: _Optional[_Iterable[str]] = ..., roster: _Optional[_Mapping[str, str]] = ..., columns: _Optional[_Iterable[_Union[Question.Column, _Mapping]]] = ..., where: _Optional[_Union[Filter, _Mapping]] = ..., kind: _Optional[str] = ..., subjects: _Optional[_Iterable[str]] = ..., by: _Optional[str] = ..., numbers: _Optional[_Iterable[float]] = ..., terms: _Optional[_Iterable[_Union[Question.Term, _Mapping]]] = ..., family: _Optional[str] = ...) -> None: ...

class Filter(_message.Message):
    __slots__ = ("operator", "parts", "column", "values")
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    operator: str
    parts: _containers.RepeatedCompositeFieldContainer[Filter]
    column: str
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, operator: _Optional[str] = ..., parts: _Optional[_Iterable[_Union[Filter, _Mapping]]] = ..., column: _Optional[str] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class Findings(_message.Message):
    __slots__ = ("arrays",)
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    arrays: bytes
    def __init__(self, arrays: _Optional[bytes] = ...) -> None: ...
