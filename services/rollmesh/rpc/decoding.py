"""Refusing a request that is missing, or is not the message that its RPC takes.

Left to itself, gRPC answers the second with UNKNOWN and a traceback, and the first not at all.
"""

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from rollmesh.core.errors import InputError
from rollmesh.rpc.status import Context, refusing

M = TypeVar("M", bound=Message)


def decode(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except (DecodeError, RecursionError, UnicodeDecodeError):  # the last two in pure Python
        raise InputError(
            f"The bytes are not a {kind.DESCRIPTOR.full_name}: they are cut off or of another "
            "type, nest deeper than 100 levels, or hold text that is not UTF-8."
        ) from None


class RequireMessages(grpc.aio.ServerInterceptor):
    def __init__(self) -> None:
        self._wrap = functools.cache(_refusing_noise)

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        return handler and self._wrap(handler)


def _refusing_noise(handler: Any) -> Any:
    """One request is a short stream on the wire, and a stream is read where it can be refused."""
    kind = type(handler.request_deserializer(b""))
    for_one = handler.unary_unary or handler.unary_stream
    behavior = for_one or handler.stream_unary or handler.stream_stream

    async def handle(requests: AsyncIterator[Any], context: Context) -> Any:
        async with refusing(context):
            request = await context.read() if for_one else requests
            if request is grpc.aio.EOF:
                raise InputError(f"The call has no message. Send one {kind.DESCRIPTOR.full_name}.")
            if not inspect.isasyncgen(answer := behavior(request, context)):
                return await answer
            async with aclosing(answer):
                async for response in answer:
                    await context.write(response)
            return None

    codecs = (functools.partial(decode, kind), handler.response_serializer)
    if handler.response_streaming:
        return grpc.stream_stream_rpc_method_handler(handle, *codecs)
    return grpc.stream_unary_rpc_method_handler(handle, *codecs)
