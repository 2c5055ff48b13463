from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Raw(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("dataset", "collection")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    collection: str
    def __init__(self, dataset: _Optional[str] = ..., collection: _Optional[str] = ...) -> None: ...

class DatasetInfo(_message.Message):
    __slots__ = ("name", "length", "fingerprint", "structure", "free_fields", "non_deterministic", "draws", "names_withheld", "columns")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    STRUCTURE_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELDS_FIELD_NUMBER: _ClassVar[int]
    NON_DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    NAMES_WITHHELD_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    name: str
    length: int
    fingerprint: str
    structure: str
    free_fields: _containers.RepeatedScalarFieldContainer[str]
    non_deterministic: bool
    draws: bool
    names_withheld: bool
    columns: str
    def __init__(self, name: _Optional[str] = ..., length: _Optional[int] = ..., fingerprint: _Optional[str] = ..., structure: _Optional[str] = ..., free_fields: _Optional[_Iterable[str]] = ..., non_deterministic: bool = ..., draws: bool = ..., names_withheld: bool = ..., columns: _Optional[str] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("dataset", "fingerprint", "indices", "seed", "collection", "view", "pack", "index_bytes")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    PACK_FIELD_NUMBER: _ClassVar[int]
    INDEX_BYTES_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    fingerprint: str
    indices: bytes
    seed: int
    collection: str
    view: str
    pack: bool
    index_bytes: int
    def __init__(self, dataset: _Optional[str] = ..., fingerprint: _Optional[str] = ..., indices: _Optional[bytes] = ..., seed: _Optional[int] = ..., collection: _Optional[str] = ..., view: _Optional[str] = ..., pack: bool = ..., index_bytes: _Optional[int] = ...) -> None: ...

class Packed(_message.Message):
    __slots__ = ("regions", "seconds")
    class Region(_message.Message):
        __slots__ = ("size", "packed_size", "filter")
        SIZE_FIELD_NUMBER: _ClassVar[int]
        PACKED_SIZE_FIELD_NUMBER: _ClassVar[int]
        FILTER_FIELD_NUMBER: _ClassVar[int]
        size: int
        packed_size: int
        filter: ByteFilter
        def __init__(self, size: _Optional[int] = ..., packed_size: _Optional[int] = ..., filter: _Optional[_Union[ByteFilter, _Mapping]] = ...) -> None: ...
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    regions: _containers.RepeatedCompositeFieldContainer[Packed.Region]
    seconds: float
    def __init__(self, regions: _Optional[_Iterable[_Union[Packed.Region, _Mapping]]] = ..., seconds: _Optional[float] = ...) -> None: ...

class ByteFilter(_message.Message):
    __slots__ = ("width", "lags", "channels", "planes")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    LAGS_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    PLANES_FIELD_NUMBER: _ClassVar[int]
    width: int
    lags: _containers.RepeatedScalarFieldContainer[int]
    channels: int
    planes: int
    def __init__(self, width: _Optional[int] = ..., lags: _Optional[_Iterable[int]] = ..., channels: _Optional[int] = ..., planes: _Optional[int] = ...) -> None: ...
