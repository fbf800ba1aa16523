"""A fake of llama.cpp's /completion, with the gaps that it leaves in logprobs."""

from collections.abc import Callable

from rollmesh.testing.apis.base import Invalid, refuse_fields, require
from rollmesh.testing.apis.tokens import TokenApi, logprob_at
from rollmesh.testing.script import Answer, Call, Json

_EOS = "<|endoftext|>"  # not the template's end of a turn, as in many a GGUF
_BROKEN = "\ufffd"


class LlamaCpp(TokenApi):
    route = "/completion"

    def read(self, call: Call) -> None:
        refuse_fields(call.body)
        self._read_prompt(call, call.body["prompt"])
        require(
            len(call.prompt_ids) < self._context,
            f"request ({len(call.prompt_ids)} tokens) exceeds the available context size",
        )

    def forced(self, call: Call) -> Answer | None:
        bias = call.body.get("logit_bias")
        return Answer(bias[0][0], finish_reason="length") if bias else None

    def write(self, call: Call, answer: Answer) -> Json:
        body, start = call.body, len(call.prompt_ids)
        self._sample(call, answer, max(body.get("n_predict", self._context), 1))
        ids = call.sampled_ids
        if _BROKEN in self._decode(ids).removesuffix(_BROKEN) and "chat_parser" not in body:
            raise Invalid("Failed to parse input at pos 0", 500)
        stop_type = self._stop_type(ids, body)
        entries = [
            {"id": id, "logprob": logprob, "top_logprobs": self._best(start + at, body["n_probs"])}
            for at, (id, logprob) in enumerate(zip(ids, call.logprobs, strict=True))
            if not self._decode(ids[max(at - 3, 0) : at + 1]).endswith(_BROKEN)
        ]
        return {
            "tokens": ids if body.get("return_tokens") else [],
            "completion_probabilities": entries[:-1] if stop_type == "word" else entries,
            "stop_type": stop_type,
            "tokens_evaluated": start,
            "tokens_cached": start + len(ids) - 1,
            "truncated": start + len(ids) >= self._context,
        }

    def other_routes(self) -> dict[str, Callable[[Json], Json]]:
        return {
            "GET /props": lambda body: {"default_generation_settings": {"n_ctx": self._context}},
            "POST /tokenize": lambda body: {"tokens": self._encode(body.get("content", ""))},
            "POST /detokenize": lambda body: {"content": self._decode(body["tokens"])},
        }

    def _stop_type(self, ids: list[int], body: Json) -> str:
        last = self._decode(ids[-1:])
        if last == _EOS:
            return "eos"
        preserved = last in body.get("preserved_tokens", ())
        text = self._tokenizer.decode(ids, skip_special_tokens=not preserved)
        return "word" if text.endswith(tuple(body.get("stop", ()))) else "limit"

    def _best(self, position: int, count: int) -> list[Json]:
        ids = range(self._tokenizer.get_vocab_size())
        best = sorted(ids, key=lambda id: -logprob_at(position, id))[:count]
        return [{"id": id, "logprob": logprob_at(position, id)} for id in best]
