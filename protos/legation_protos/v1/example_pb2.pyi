from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TfExample(_message.Message):
    __slots__ = ("features", "sequences")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    features: TfFeatures
    sequences: TfSequences
    def __init__(self, features: _Optional[_Union[TfFeatures, _Mapping]] = ..., sequences: _Optional[_Union[TfSequences, _Mapping]] = ...) -> None: ...

class TfFeatures(_message.Message):
    __slots__ = ("by_name",)
    class ByNameEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TfFeature
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TfFeature, _Mapping]] = ...) -> None: ...
    BY_NAME_FIELD_NUMBER: _ClassVar[int]
    by_name: _containers.MessageMap[str, TfFeature]
    def __init__(self, by_name: _Optional[_Mapping[str, TfFeature]] = ...) -> None: ...

class TfSequences(_message.Message):
    __slots__ = ("by_name",)
    class ByNameEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TfSequence
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TfSequence, _Mapping]] = ...) -> None: ...
    BY_NAME_FIELD_NUMBER: _ClassVar[int]
    by_name: _containers.MessageMap[str, TfSequence]
    def __init__(self, by_name: _Optional[_Mapping[str, TfSequence]] = ...) -> None: ...

class TfSequence(_message.Message):
    __slots__ = ("steps",)
    STEPS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[TfFeature]
    def __init__(self, steps: _Optional[_Iterable[_Union[TfFeature, _Mapping]]] = ...) -> None: ...

class TfFeature(_message.Message):
    __slots__ = ("string", "float32", "int64")
    STRING_FIELD_NUMBER: _ClassVar[int]
    FLOAT32_FIELD_NUMBER: _ClassVar[int]
    INT64_FIELD_NUMBER: _ClassVar[int]
    string: TfStrings
    float32: TfFloats
    int64: TfIntegers
    def __init__(self, string: _Optional[_Union[TfStrings, _Mapping]] = ..., float32: _Optional[_Union[TfFloats, _Mapping]] = ..., int64: _Optional[_Union[TfIntegers, _Mapping]] = ...) -> None: ...

class TfStrings(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, values: _Optional[_Iterable[bytes]] = ...) -> None: ...

class TfFloats(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...

class TfIntegers(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...
