from rollmesh.v1 import trace_pb2 as _trace_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribePolicyRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribePolicyResponse(_message.Message):
    __slots__ = ("model", "context_length")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_LENGTH_FIELD_NUMBER: _ClassVar[int]
    model: str
    context_length: int
    def __init__(self, model: _Optional[str] = ..., context_length: _Optional[int] = ...) -> None: ...

class GenerateRequest(_message.Message):
    __slots__ = ("prompt_ids", "sampling", "seed", "stop_ids", "images", "image_chunks", "experts_from")
    PROMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    STOP_IDS_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    IMAGE_CHUNKS_FIELD_NUMBER: _ClassVar[int]
    EXPERTS_FROM_FIELD_NUMBER: _ClassVar[int]
    prompt_ids: _containers.RepeatedScalarFieldContainer[int]
    sampling: _trace_pb2.Sampling
    seed: int
    stop_ids: _containers.RepeatedScalarFieldContainer[int]
    images: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Image]
    image_chunks: _containers.RepeatedScalarFieldContainer[bytes]
    experts_from: int
    def __init__(self, prompt_ids: _Optional[_Iterable[int]] = ..., sampling: _Optional[_Union[_trace_pb2.Sampling, _Mapping]] = ..., seed: _Optional[int] = ..., stop_ids: _Optional[_Iterable[int]] = ..., images: _Optional[_Iterable[_Union[_trace_pb2.Image, _Mapping]]] = ..., image_chunks: _Optional[_Iterable[bytes]] = ..., experts_from: _Optional[int] = ...) -> None: ...

class GenerateResponse(_message.Message):
    __slots__ = ("token_ids", "logprobs", "kept", "finish_reason", "logprob_kind", "server_label", "policy_version", "prompt_ids", "placeholders", "routed_experts")
    TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    LOGPROB_KIND_FIELD_NUMBER: _ClassVar[int]
    SERVER_LABEL_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    PROMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    PLACEHOLDERS_FIELD_NUMBER: _ClassVar[int]
    ROUTED_EXPERTS_FIELD_NUMBER: _ClassVar[int]
    token_ids: _containers.RepeatedScalarFieldContainer[int]
    logprobs: _containers.RepeatedScalarFieldContainer[float]
    kept: _trace_pb2.KeptSets
    finish_reason: _trace_pb2.FinishReason
    logprob_kind: _trace_pb2.LogprobKind
    server_label: str
    policy_version: int
    prompt_ids: _containers.RepeatedScalarFieldContainer[int]
    placeholders: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Placeholder]
    routed_experts: _containers.RepeatedCompositeFieldContainer[_trace_pb2.Tensor]
    def __init__(self, token_ids: _Optional[_Iterable[int]] = ..., logprobs: _Optional[_Iterable[float]] = ..., kept: _Optional[_Union[_trace_pb2.KeptSets, _Mapping]] = ..., finish_reason: _Optional[_Union[_trace_pb2.FinishReason, str]] = ..., logprob_kind: _Optional[_Union[_trace_pb2.LogprobKind, str]] = ..., server_label: _Optional[str] = ..., policy_version: _Optional[int] = ..., prompt_ids: _Optional[_Iterable[int]] = ..., placeholders: _Optional[_Iterable[_Union[_trace_pb2.Placeholder, _Mapping]]] = ..., routed_experts: _Optional[_Iterable[_Union[_trace_pb2.Tensor, _Mapping]]] = ...) -> None: ...
