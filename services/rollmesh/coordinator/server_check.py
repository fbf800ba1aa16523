"""Trying a new run's servers, so that what is wrong with one is said before any episode starts."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from rollmesh import v1 as pb
from rollmesh.coordinator import replies
from rollmesh.coordinator.engines.base import (
    BadReply,
    Engine,
    EngineError,
    Refused,
    Request,
    Transient,
    Unreachable,
)
from rollmesh.coordinator.engines.http import HttpEngine
from rollmesh.coordinator.engines.tokens import TokenEngine
from rollmesh.coordinator.graph import Graph, Prompt
from rollmesh.coordinator.rendering.base import Renderer
from rollmesh.coordinator.tasks import PATIENCE_SECONDS
from rollmesh.core.errors import InputError, NotReady
from rollmesh.core.sampling import with_defaults

T = TypeVar("T")

NO_NAME = "Name the model with -m (model.name)."
SESSION = "rollmesh-check"
"""In the place of an attempt's, so that a server can tell the check from an episode."""
_TOKENS = 2  # the second comes from a decoding step, as nearly all of a reply does
_SAMPLE = (
    "Tokenizers differ over words like unhappiness, 1234567.89, def f(x):\n\n\treturn x  ** 2, "
    "naïve café, Привет, 你好世界 and 🙂."
)


class ServerCheck:
    """Each step asks at once all the endpoints that have answered so far."""

    def __init__(self, engine: Engine, endpoints: Sequence[str], whose: str = "model") -> None:
        self.notices: list[str] = []
        self.served: list[str] = []
        self._engine, self._endpoints, self._whose = engine, list(endpoints), whose

    async def name(self, given: str) -> str:
        """Of the model: the one given, or else the only one that is served."""

        async def ask(endpoint: str) -> Mapping[str, int]:
            async with asyncio.timeout(PATIENCE_SECONDS):
                served = await self._engine.models(endpoint)
                if given and given not in served and await self._insists_on_names(endpoint):
                    raise Refused(f"It does not serve {given!r}. {_listed(list(served))}")
                return served

        listings = await self._each(ask)
        self.served = list(dict.fromkeys(chain(*listings)))
        if not given and len(self.served) != 1:
            raise InputError(f"{_listed(self.served)} {NO_NAME}")
        name = given or self.served[0]
        is_http = isinstance(self._engine, HttpEngine)
        if is_http and len(self.served) == 1 and name not in self.served:
            self.notices.append(f"The {self._whose} is named {name!r}. {_listed(self.served)}")
        if len(lengths := {served.get(name, 0) for served in listings} - {0}) > 1:
            self.notices.append(
                f"The endpoints' contexts differ, from {min(lengths)} to {max(lengths)} tokens, "
                "and so may episodes' limits. Set limits.context to the least."
            )
        return name

    async def tokens(self, model: pb.Model, wishes: pb.Sampling, renderer: Renderer) -> None:
        """Compares tokenizers, and then samples a reply as an episode would."""
        sampling = with_defaults(wishes)
        sampling.max_tokens = _TOKENS
        prompt, first_row = _prompt(renderer, "Hi"), 0 if model.routed_experts else None
        request = Request(
            prompt, sampling, 0, SESSION, stop_ids=renderer.stop_ids, experts_from=first_row
        )
        sample = Request(_prompt(renderer, _SAMPLE), sampling, 0, SESSION).sent_ids

        async def ask(endpoint: str) -> None:
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    if isinstance(self._engine, TokenEngine):
                        theirs = await self._engine.tokenize(endpoint, renderer.decode(sample))
                        _compare(sample, theirs or sample, renderer)
                    replies.accept(await self._engine.generate(endpoint, request), request)
            except TimeoutError:  # it listed its models, so it may well be busy with another run
                self.notices.append(
                    f"The model server at {endpoint} gave no reply within "
                    f"{PATIENCE_SECONDS:g} s, so it has not been checked."
                )

        await self._each(ask)

    async def _insists_on_names(self, endpoint: str) -> bool:
        engine = self._engine
        return isinstance(engine, HttpEngine) and await engine.insists_on_names(endpoint)

    async def _each(self, ask: Callable[[str], Awaitable[T]]) -> list[T]:
        """One wrong answer refuses the run. Silence does so only if nothing else answers."""
        outcomes = await asyncio.gather(*map(ask, self._endpoints), return_exceptions=True)
        answers, silent = {}, []
        for endpoint, outcome in zip(self._endpoints, outcomes, strict=True):
            server = f"The {self._whose} server at {endpoint} is not usable:"
            if isinstance(outcome, Unreachable | Transient | TimeoutError):
                silent.append(f"{server} {str(outcome) or 'no answer'}")
            elif isinstance(outcome, EngineError):
                raise NotReady(f"{server} {outcome}")
            elif isinstance(outcome, BaseException):
                raise outcome
            else:
                answers[endpoint] = outcome
        if not answers:
            hint = f"(With {self._whose}.skip_check, the run waits for it instead.)"
            raise NotReady(f"{silent[0]} {hint}")
        self.notices += [f"{problem} (The run starts on the others.)" for problem in silent]
        self._endpoints = list(answers)
        return list(answers.values())


def _listed(names: Sequence[str]) -> str:
    if not names:
        return "The server lists no models: does the base URL end in /v1?"
    return f"The server has: {', '.join(names[:20])}."


def _prompt(renderer: Renderer, text: str) -> Prompt:
    graph = Graph()
    history = graph.resolve(0, [pb.Message(role="user", content=text)], ())
    return graph.plan(history, renderer.render(history.messages, (), ()))


def _compare(ours: Sequence[int], theirs: Sequence[int], renderer: Renderer) -> None:
    """The server never splits our text, so its ids need only mean what ours do."""

    def meaning(ids: Sequence[int]) -> tuple[str, list[int]]:
        return "".join(renderer.decode(ids).split()), [i for i in ids if i in renderer.stop_ids]

    if meaning(theirs) != meaning(ours):
        texts = [renderer.decode(ours), renderer.decode(theirs)]
        differing = (at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b)
        start = max(next(differing, 0) - 10, 0)
        meant, read = (text[start : start + 40] for text in texts)
        raise BadReply(
            f"Its tokenizer is not the run's: its ids for {meant!r} read as {read!r}. "
            "Name the model's own with --tokenizer (model.tokenizer)."
        )
