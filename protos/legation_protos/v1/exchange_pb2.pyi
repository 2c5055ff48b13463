from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Opening(_message.Message):
    __slots__ = ("experiment",)
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    def __init__(self, experiment: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("user", "name", "sources", "operations", "params_size", "seed", "deterministic", "form", "origin", "outline", "attachments", "packages", "controls", "collection", "purpose", "further_datasets", "roster", "private", "compress")
    class Source(_message.Message):
        __slots__ = ("path", "text")
        PATH_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        path: str
        text: str
        def __init__(self, path: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...
    class Operation(_message.Message):
        __slots__ = ("name", "function", "dataset")
        NAME_FIELD_NUMBER: _ClassVar[int]
        FUNCTION_FIELD_NUMBER: _ClassVar[int]
        DATASET_FIELD_NUMBER: _ClassVar[int]
        name: str
        function: str
        dataset: str
        def __init__(self, name: _Optional[str] = ..., function: _Optional[str] = ..., dataset: _Optional[str] = ...) -> None: ...
    class Attachment(_message.Message):
        __slots__ = ("name", "path", "size", "sha256", "alone")
        NAME_FIELD_NUMBER: _ClassVar[int]
        PATH_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        SHA256_FIELD_NUMBER: _ClassVar[int]
        ALONE_FIELD_NUMBER: _ClassVar[int]
        name: str
        path: str
        size: int
        sha256: str
        alone: bool
        def __init__(self, name: _Optional[str] = ..., path: _Optional[str] = ..., size: _Optional[int] = ..., sha256: _Optional[str] = ..., alone: bool = ...) -> None: ...
    class RosterEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    USER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    PARAMS_SIZE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    FORM_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    OUTLINE_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENTS_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    CONTROLS_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    FURTHER_DATASETS_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    PRIVATE_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FIELD_NUMBER: _ClassVar[int]
    user: str
    name: str
    sources: _containers.RepeatedCompositeFieldContainer[Job.Source]
    operations: _containers.RepeatedCompositeFieldContainer[Job.Operation]
    params_size: int
    seed: int
    deterministic: bool
    form: Form
    origin: str
    outline: str
    attachments: _containers.RepeatedCompositeFieldContainer[Job.Attachment]
    packages: _containers.RepeatedScalarFieldContainer[str]
    controls: bool
    collection: str
    purpose: str
    further_datasets: _containers.RepeatedScalarFieldContainer[str]
    roster: _containers.ScalarMap[str, str]
    private: str
    compress: str
    def __init__(self, user: _Optional[str] = ..., name: _Optional[str] = ..., sources: _Optional[_Iterable[_Union[Job.Source, _Mapping]]] = ..., operations: _Optional[_Iterable[_Union[Job.Operation, _Mapping]]] = ..., params_size: _Optional[int] = ..., seed: _Optional[int] = ..., deterministic: bool = ..., form: _Optional[_Union[Form, _Mapping]] = ..., origin: _Optional[str] = ..., outline: _Optional[str] = ..., attachments: _Optional[_Iterable[_Union[Job.Attachment, _Mapping]]] = ..., packages: _Optional[_Iterable[str]] = ..., controls: bool = ..., collection: _Optional[str] = ..., purpose: _Optional[str] = ..., further_datasets: _Optional[_Iterable[str]] = ..., roster: _Optional[_Mapping[str, str]] = ..., private: _Optional[str] = ..., compress: _Optional[str] = ...) -> None: ...

class Terms(_message.Message):
    __slots__ = ("experiment", "job", "rounds", "sites", "call", "params")
    EXPERIMENT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    experiment: str
    job: str
    rounds: int
    sites: _containers.RepeatedScalarFieldContainer[str]
    call: int
    params: bytes
    def __init__(self, experiment: _Optional[str] = ..., job: _Optional[str] = ..., rounds: _Optional[int] = ..., sites: _Optional[_Iterable[str]] = ..., call: _Optional[int] = ..., params: _Optional[bytes] = ...) -> None: ...

class Signed(_message.Message):
    __slots__ = ("content", "public_key", "signature")
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    public_key: str
    signature: bytes
    def __init__(self, content: _Optional[bytes] = ..., public_key: _Optional[str] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("site", "key", "subject", "metrics", "is_empty", "min_count")
    class Metric(_message.Message):
        __slots__ = ("name", "kind", "cells", "is_blank")
        NAME_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        CELLS_FIELD_NUMBER: _ClassVar[int]
        IS_BLANK_FIELD_NUMBER: _ClassVar[int]
        name: str
        kind: str
        cells: int
        is_blank: bool
        def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ..., cells: _Optional[int] = ..., is_blank: bool = ...) -> None: ...
    SITE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    IS_EMPTY_FIELD_NUMBER: _ClassVar[int]
    MIN_COUNT_FIELD_NUMBER: _ClassVar[int]
    site: str
    key: bytes
    subject: bytes
    metrics: _containers.RepeatedCompositeFieldContainer[Offer.Metric]
    is_empty: bool
    min_count: int
    def __init__(self, site: _Optional[str] = ..., key: _Optional[bytes] = ..., subject: _Optional[bytes] = ..., metrics: _Optional[_Iterable[_Union[Offer.Metric, _Mapping]]] = ..., is_empty: bool = ..., min_count: _Optional[int] = ...) -> None: ...

class Offers(_message.Message):
    __slots__ = ("offers",)
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    offers: _containers.RepeatedCompositeFieldContainer[Signed]
    def __init__(self, offers: _Optional[_Iterable[_Union[Signed, _Mapping]]] = ...) -> None: ...

class Form(_message.Message):
    __slots__ = ("tensors", "torch", "metadata", "ties")
    class Tensor(_message.Message):
        __slots__ = ("name", "dtype", "shape", "learned")
        NAME_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        LEARNED_FIELD_NUMBER: _ClassVar[int]
        name: str
        dtype: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        learned: bool
        def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., learned: bool = ...) -> None: ...
    class Tie(_message.Message):
        __slots__ = ("position", "name", "same_as")
        POSITION_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        SAME_AS_FIELD_NUMBER: _ClassVar[int]
        position: int
        name: str
        same_as: str
        def __init__(self, position: _Optional[int] = ..., name: _Optional[str] = ..., same_as: _Optional[str] = ...) -> None: ...
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    TORCH_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    TIES_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[Form.Tensor]
    torch: bool
    metadata: str
    ties: _containers.RepeatedCompositeFieldContainer[Form.Tie]
    def __init__(self, tensors: _Optional[_Iterable[_Union[Form.Tensor, _Mapping]]] = ..., torch: bool = ..., metadata: _Optional[str] = ..., ties: _Optional[_Iterable[_Union[Form.Tie, _Mapping]]] = ...) -> None: ...

class Proposal(_message.Message):
    __slots__ = ("job", "whole_digest", "revocations", "operations", "model", "rounds", "sites", "signatures")
    class Model(_message.Message):
        __slots__ = ("layout", "form", "tensors", "update_bytes")
        LAYOUT_FIELD_NUMBER: _ClassVar[int]
        FORM_FIELD_NUMBER: _ClassVar[int]
        TENSORS_FIELD_NUMBER: _ClassVar[int]
        UPDATE_BYTES_FIELD_NUMBER: _ClassVar[int]
        layout: str
        form: str
        tensors: int
        update_bytes: int
        def __init__(self, layout: _Optional[str] = ..., form: _Optional[str] = ..., tensors: _Optional[int] = ..., update_bytes: _Optional[int] = ...) -> None: ...
    JOB_FIELD_NUMBER: _ClassVar[int]
    WHOLE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    REVOCATIONS_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    job: Job
    whole_digest: str
    revocations: int
    operations: _containers.RepeatedScalarFieldContainer[str]
    model: Proposal.Model
    rounds: int
    sites: _containers.RepeatedScalarFieldContainer[str]
    signatures: _containers.RepeatedCompositeFieldContainer[Signed]
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., whole_digest: _Optional[str] = ..., revocations: _Optional[int] = ..., operations: _Optional[_Iterable[str]] = ..., model: _Optional[_Union[Proposal.Model, _Mapping]] = ..., rounds: _Optional[int] = ..., sites: _Optional[_Iterable[str]] = ..., signatures: _Optional[_Iterable[_Union[Signed, _Mapping]]] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("operation", "round", "rounds", "sizes", "reuse", "state", "keep", "cohort", "signed", "held")
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    COHORT_FIELD_NUMBER: _ClassVar[int]
    SIGNED_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    operation: str
    round: int
    rounds: int
    sizes: _containers.RepeatedScalarFieldContainer[int]
    reuse: bool
    state: str
    keep: _containers.RepeatedScalarFieldContainer[str]
    cohort: str
    signed: Signed
    held: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, operation: _Optional[str] = ..., round: _Optional[int] = ..., rounds: _Optional[int] = ..., sizes: _Optional[_Iterable[int]] = ..., reuse: bool = ..., state: _Optional[str] = ..., keep: _Optional[_Iterable[str]] = ..., cohort: _Optional[str] = ..., signed: _Optional[_Union[Signed, _Mapping]] = ..., held: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("kind", "steps", "places", "crc")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        WHOLE: _ClassVar[Change.Kind]
        HELD: _ClassVar[Change.Kind]
        PATCHED: _ClassVar[Change.Kind]
    WHOLE: Change.Kind
    HELD: Change.Kind
    PATCHED: Change.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    CRC_FIELD_NUMBER: _ClassVar[int]
    kind: Change.Kind
    steps: bytes
    places: bytes
    crc: int
    def __init__(self, kind: _Optional[_Union[Change.Kind, str]] = ..., steps: _Optional[bytes] = ..., places: _Optional[bytes] = ..., crc: _Optional[int] = ...) -> None: ...

class Metric(_message.Message):
    __slots__ = ("name", "value", "kind", "statistics")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STATISTICS_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: float
    kind: str
    statistics: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ..., kind: _Optional[str] = ..., statistics: _Optional[_Iterable[float]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("sizes", "examples", "metrics", "state", "is_lost")
    SIZES_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    IS_LOST_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    examples: float
    metrics: _containers.RepeatedCompositeFieldContainer[Metric]
    state: str
    is_lost: bool
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., examples: _Optional[float] = ..., metrics: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ..., state: _Optional[str] = ..., is_lost: bool = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("text", "private", "final", "error")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PRIVATE_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    text: str
    private: str
    final: bool
    error: str
    def __init__(self, text: _Optional[str] = ..., private: _Optional[str] = ..., final: bool = ..., error: _Optional[str] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("awaiting", "stalled", "progress", "approved", "ready", "answer", "failure", "died", "output", "withheld", "held")
    AWAITING_FIELD_NUMBER: _ClassVar[int]
    STALLED_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    APPROVED_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    DIED_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    WITHHELD_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    awaiting: str
    stalled: str
    progress: str
    approved: bool
    ready: str
    answer: Answer
    failure: Failure
    died: str
    output: str
    withheld: str
    held: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, awaiting: _Optional[str] = ..., stalled: _Optional[str] = ..., progress: _Optional[str] = ..., approved: bool = ..., ready: _Optional[str] = ..., answer: _Optional[_Union[Answer, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., died: _Optional[str] = ..., output: _Optional[str] = ..., withheld: _Optional[str] = ..., held: _Optional[_Iterable[bytes]] = ...) -> None: ...

class WorkerStart(_message.Message):
    __slots__ = ("job", "site", "device", "caps")
    class Caps(_message.Message):
        __slots__ = ("data_bytes", "threads")
        DATA_BYTES_FIELD_NUMBER: _ClassVar[int]
        THREADS_FIELD_NUMBER: _ClassVar[int]
        data_bytes: int
        threads: int
        def __init__(self, data_bytes: _Optional[int] = ..., threads: _Optional[int] = ...) -> None: ...
    JOB_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    CAPS_FIELD_NUMBER: _ClassVar[int]
    job: Job
    site: str
    device: str
    caps: WorkerStart.Caps
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., site: _Optional[str] = ..., device: _Optional[str] = ..., caps: _Optional[_Union[WorkerStart.Caps, _Mapping]] = ...) -> None: ...

class WorkerTask(_message.Message):
    __slots__ = ("task", "state_size")
    TASK_FIELD_NUMBER: _ClassVar[int]
    STATE_SIZE_FIELD_NUMBER: _ClassVar[int]
    task: Task
    state_size: int
    def __init__(self, task: _Optional[_Union[Task, _Mapping]] = ..., state_size: _Optional[int] = ...) -> None: ...

class WorkerDraws(_message.Message):
    __slots__ = ("secret",)
    SECRET_FIELD_NUMBER: _ClassVar[int]
    secret: bytes
    def __init__(self, secret: _Optional[bytes] = ...) -> None: ...

class WorkerReply(_message.Message):
    __slots__ = ("stalled", "ready", "answer", "raised", "problem", "state_size", "saved")
    class Raised(_message.Message):
        __slots__ = ("type", "frames", "message")
        class Frame(_message.Message):
            __slots__ = ("path", "line", "function")
            PATH_FIELD_NUMBER: _ClassVar[int]
            LINE_FIELD_NUMBER: _ClassVar[int]
            FUNCTION_FIELD_NUMBER: _ClassVar[int]
            path: str
            line: int
            function: str
            def __init__(self, path: _Optional[str] = ..., line: _Optional[int] = ..., function: _Optional[str] = ...) -> None: ...
        TYPE_FIELD_NUMBER: _ClassVar[int]
        FRAMES_FIELD_NUMBER: _ClassVar[int]
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        type: str
        frames: _containers.RepeatedCompositeFieldContainer[WorkerReply.Raised.Frame]
        message: str
        def __init__(self, type: _Optional[str] = ..., frames: _Optional[_Iterable[_Union[WorkerReply.Raised.Frame, _Mapping]]] = ..., message: _Optional[str] = ...) -> None: ...
    class Saved(_message.Message):
        __slots__ = ("name", "size")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        name: str
        size: int
        def __init__(self, name: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...
    STALLED_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    RAISED_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    STATE_SIZE_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    stalled: bool
    ready: bool
    answer: Answer
    raised: WorkerReply.Raised
    problem: str
    state_size: int
    saved: _containers.RepeatedCompositeFieldContainer[WorkerReply.Saved]
    def __init__(self, stalled: bool = ..., ready: bool = ..., answer: _Optional[_Union[Answer, _Mapping]] = ..., raised: _Optional[_Union[WorkerReply.Raised, _Mapping]] = ..., problem: _Optional[str] = ..., state_size: _Optional[int] = ..., saved: _Optional[_Iterable[_Union[WorkerReply.Saved, _Mapping]]] = ...) -> None: ...
