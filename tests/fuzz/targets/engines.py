"""A model server's answer raises an EngineError, or else is exactly what gets recorded."""

import base64
import math

from rollmesh import v1 as pb
from rollmesh.coordinator import replies
from rollmesh.coordinator.dialects import anthropic as anthropic_dialect
from rollmesh.coordinator.dialects import chat as chat_dialect
from rollmesh.coordinator.dialects import responses as responses_dialect
from rollmesh.coordinator.engines.base import EngineError, Transient
from rollmesh.coordinator.graph import sampled_node
from rollmesh.core import tensors
from tests.dialects.bodies import engine_request
from tests.fuzz.parties import SENT, events_of, served_by, token_request
from tests.fuzz.target import as_json, target, wait_for

MESSAGE_WORDS = """
    error status retry-after length max_tokens pause_turn refusal incomplete incomplete_details
    reason max_output_tokens code context_length_exceeded message content text type custom input
    reasoning reasoning_content <think> </think> audio annotations citations caller summary role
    custom_tool_call function_call output_text thinking server_tool_use image image_url id
"""
TOKEN_WORDS = """
    error status retry-after stop length abort word eos limit token token_id token_id: experts
    image routed_experts sampling_mask weight_versions parent uint8 int32 float32 AAAA data shape
"""
MODELS = {"models": {"data": [{"id": "m", "max_model_len": 99, "max_input_tokens": 99}]}}
BUSY = {"status": 429, "retry-after": "Wed, 21 Oct 2026 07:28:00 GMT"}
CALL = {"name": "bash", "arguments": '{"a": 1}'}


def chat_answer(**message):
    choice = {"finish_reason": "stop", "message": {"role": "assistant", **message}}
    return {"completions": {"choices": [choice], "usage": {"completion_tokens": 2}}}


@target(
    [
        MODELS | chat_answer(content="<think>Hm.</think>So."),
        chat_answer(reasoning="Hm.", tool_calls=[{"id": "c", "function": CALL}], annotations=[1]),
        BUSY,
    ],
    MESSAGE_WORDS,
)
def chat(data):
    check_message(chat_dialect, as_json(data))


OUTPUT = [
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So."}]},
    {"type": "function_call", "call_id": "c", **CALL},
]


@target(
    [
        MODELS
        | {"responses": {"status": "completed", "output": OUTPUT, "usage": {"input_tokens": 1}}}
    ],
    MESSAGE_WORDS,
)
def responses(data):
    check_message(responses_dialect, as_json(data))


BLOCKS = [
    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
    {"type": "text", "text": "So.", "citations": [{"type": "char_location"}]},
    {"type": "tool_use", "id": "c", "name": "bash", "input": {"a": 1}},
]
USAGE = {"input_tokens": 1, "output_tokens": 2}


@target(
    [MODELS | {"messages": {"stop_reason": "tool_use", "content": BLOCKS, "usage": USAGE}}],
    MESSAGE_WORDS,
)
def anthropic(data):
    check_message(anthropic_dialect, as_json(data))


def check_message(dialect, answers):
    name, hello = dialect.NAME, [{"role": "user", "content": "Hello."}]
    incoming = dialect.read_request({"messages": hello, "input": hello})
    engine = served_by(name, answers)
    check_models(engine)
    if not (reply := answered(engine.generate("v1", engine_request(name, incoming)))):
        return
    assert reply.message.role == "assistant" and reply.finish_reason
    assert events_of(dialect.open_stream(incoming, "a1").finish(reply.body))
    # The next turn sends it back to the server, in the server's own form.
    next_turn = engine_request(name, incoming, added=[reply.message], relay=False)
    assert answered(engine.generate("v1", next_turn)) or name == "anthropic"  # it may be paused


def npy(shape):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(math.prod(shape))


def b64(data):
    return base64.b64encode(data).decode()


IDS, LOGPROBS = [8, 2], [-0.5, -0.25]
SAMPLED = list(zip(IDS, LOGPROBS, strict=True))
VERSIONS = {"weight_versions": [{"start": 0, "end": 2, "version": "a"}]}
CHOICE = {"token_ids": IDS, "finish_reason": "stop"}
ROUTE = CHOICE | {"logprobs": {"content": [{"token_id": i, "logprob": p} for i, p in SAMPLED]}}
COMPLETION = CHOICE | {"prompt_token_ids": SENT, "sampling_mask": [[8, 9], [2]], **VERSIONS}
COMPLETION["logprobs"] = {"tokens": [f"token_id:{id}" for id in IDS], "token_logprobs": LOGPROBS}
ROWS = {"data": b64(bytes(8)), "dtype": "uint8", "shape": [4, 1, 2], "start": 0}
IMAGE = {
    "prompt_token_ids": [5, 9, 9, 7],
    "mm_placeholders": {"image": [{"offset": 1, "length": 2}]},
}


@target(
    [
        MODELS | {"generate": {"choices": [ROUTE], "usage": {"prompt_tokens": 3}}},
        {"completions": {"choices": [COMPLETION]}, "tokenize": {"tokens": [1]}},
        {"experts": 1, "generate": {"choices": [ROUTE | {"routed_experts": ROWS}]}},
        {"image": 1, "generate": {"choices": [ROUTE], **IMAGE}},
    ],
    TOKEN_WORDS,
)
def vllm(data):
    answers = as_json(data)
    if reply := checked_tokens("vllm", answers):
        body = answers["generate" if "generate" in answers else "completions"]
        assert reply.ids == body["choices"][0]["token_ids"]


@target([npy((4, 1, 2))], ["(", ")", "<i4", ">u2", "|O", "True", "-1", "9" * 20, "[('a', 'u1')]"])
def vllm_experts(data):
    choice = ROUTE | {"routed_experts": b64(data)}
    checked_tokens("vllm", {"experts": 1, "generate": {"choices": [choice]}})


META = {"finish_reason": {"type": "stop"}, "prompt_tokens": 3, "weight_version": "a"}
META["output_token_logprobs"] = [[logprob, id, None] for id, logprob in SAMPLED]
KEPT = {"output_token_sampling_mask": [[8], [2]], "output_token_sampling_logprobs": [0, 0]}
INFO = {"max_req_input_len": 90, "disaggregation_mode": "null", "sampling_mask_max_tokens": 64}


@target(
    [
        MODELS | {"server_info": INFO, "generate": {"output_ids": IDS, "meta_info": META | KEPT}},
        {
            "experts": 1,
            "generate": {"output_ids": IDS, "meta_info": META | {"routed_experts": b64(bytes(32))}},
        },
    ],
    TOKEN_WORDS,
)
def sglang(data):
    answers = as_json(data) | {"image": None}
    kind = pb.LOGPROB_KIND_TRUNCATED
    if reply := checked_tokens("sglang", answers, experts_per_token=2, logprob_kind=kind):
        assert reply.ids == answers["generate"]["output_ids"]


TOP = [{"id": id, "logprob": logprob} for id, logprob in SAMPLED]
LLAMA = {"tokens": IDS, "truncated": False, "tokens_cached": 4, "tokens_evaluated": 3}
LLAMA |= {"stop_type": "word", "completion_probabilities": [TOP[0] | {"top_logprobs": TOP}]}
PROPS = {"props": {"default_generation_settings": {"n_ctx": 99}}, "detokenize": {"content": "x"}}


@target([MODELS | PROPS | {"completion": LLAMA}], TOKEN_WORDS)
def llamacpp(data):
    answers = as_json(data) | {"image": None, "experts": None}
    if reply := checked_tokens("llamacpp", answers):
        assert reply.ids == answers["completion"]["tokens"]


def checked_tokens(name, answers, **model):
    """The reply, if it was accepted. `image` and `experts` say what the request has."""
    request = token_request(image=bool(answers.get("image")), experts=bool(answers.get("experts")))
    engine = served_by(name, answers, **model)

    async def generate():
        replies.accept(reply := await engine.generate("v1", request), request)
        return reply

    check_models(engine)
    assert all(type(id) is int for id in answered(engine.tokenize("v1", "a")) or ())
    if reply := answered(generate()):
        node = sampled_node(
            request.prompt, pb.Message(), reply.ids, reply.logprobs, reply.kept, closed=True
        )
        assert len(node.logprobs) == sum(node.mask) == reply.versions[-1].end > 0
        assert all(-math.inf < logprob < 0.01 for logprob in node.logprobs)
        assert not any(isinstance(logprob, bool) for logprob in reply.logprobs)
        assert all(map(tensors.is_whole, reply.experts))
    return reply


def check_models(engine):
    """The lengths become limits, and are sent back as numbers of tokens."""
    for name, length in (answered(engine.models("v1")) or {}).items():
        assert isinstance(name, str) and type(length) is int and length >= 0


def answered(coroutine):
    try:
        return wait_for(coroutine)
    except EngineError as error:
        assert str(error).encode()
        assert not (isinstance(error, Transient) and math.isnan(error.retry_after))
        return None
