"""One game of TextArena, kept apart from the others in its process, and from the network."""

import copy
import inspect
import json
import pkgutil
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest import mock

import numpy

from rollmesh.core.errors import InputError, require, unknown
from rollmesh.ecosystems.generated import typed

MAX_PLAYERS = 15
MAX_RELAYED_CHARS = 2000
"""Of another player's reply. Otherwise one could win by filling its opponent's context."""

_one_at_a_time = threading.Lock()
_word_games: dict[str, Any] = {}
"""Unplayed, to be copied: each takes a second or more to read its dictionary."""


class Game:
    """The library draws from the global generators, so they are this game's while it runs."""

    def __init__(self, name: str, config: dict[str, Any], seed: int) -> None:
        self._library = require("textarena", "textarena")
        self._name, self._seed = name, seed
        self._states = random.Random(seed).getstate(), numpy.random.RandomState(seed).get_state()
        self._last_moves: dict[int, str] = {}
        with self._running():
            self._env = self._make(config)
        self._layers = [self._env]
        while isinstance(self._layers[-1], self._library.Wrapper):
            self._layers.append(self._layers[-1].env)

    @property
    def state(self) -> dict[str, Any]:
        """What the game knows, secrets included."""
        return dict(self._env.state.game_state)

    def start(self, players: int) -> None:
        with self._running():
            try:
                self._env.reset(num_players=players, seed=self._seed)
            except (AssertionError, ValueError) as error:
                raise InputError(f"{self._name} does not start with {players}: {error}") from None
        state = self._env.state
        is_solo = isinstance(state, self._library.SinglePlayerState)
        if state.num_players != players or is_solo != (players == 1):  # some games never check
            raise InputError(f"{self._name} does not start with {players}.")

    def fewest_players(self) -> int:
        refusals = []
        for players in range(1, MAX_PLAYERS + 1):
            try:
                self.start(players)
                return players
            except InputError as error:
                refusals.append(error)
        raise InputError(f"{refusals[0]} Nor with more. Check taskset.config and taskset.players.")

    def observe(self) -> tuple[int, str]:
        """Whose move it is, and what is new to them. The library's wrappers would repeat it all."""
        with self._running():
            player, messages = self._layers[-1].get_observation()
        names, a_move = self._env.state.role_mapping, self._library.ObservationType.PLAYER_ACTION
        lines = [
            f"[{names.get(sender, f'Player {sender}')}] "
            + str(text)[-MAX_RELAYED_CHARS if kind is a_move else 0 :]
            for sender, text, kind in messages
            if kind is not a_move or self._shows_move(player, sender, text)
        ]
        return player, "\n".join(lines) or "[GAME] It is your move."

    def move(self, text: str) -> bool:
        """Whether that ended the game."""
        self._last_moves[self._env.state.current_player_id] = text
        with self._running():
            return bool(self._env.step(text)[0])

    def outcome(self) -> tuple[dict[int, Any], dict[int, dict[str, Any]]]:
        """Each player's reward, and the game's notes on them."""
        with self._running():
            rewards, notes = self._env.close()
        return rewards, notes

    def _shows_move(self, player: int, sender: int, text: str) -> bool:
        own = self._last_moves.get(player)
        if sender in (player, self._library.GAME_ID) and text in (own, f"[{own}]"):
            return False
        # The wrappers of this name, which most `-train` games have, keep players' replies private.
        return not any(type(layer).__name__.startswith("Game") for layer in self._layers[:-1])

    def _make(self, config: dict[str, Any]) -> Any:
        key = json.dumps([self._name, config])
        if key not in _word_games:
            env = self._construct(config)
            has_drawn = random.getstate() != self._states[0]
            if has_drawn or not hasattr(env, "dictionary"):
                return env
            _word_games[key] = env
        unplayed = _word_games[key]
        return copy.deepcopy(unplayed, {id(unplayed.dictionary): unplayed.dictionary})

    def _construct(self, config: dict[str, Any]) -> Any:
        registry = self._library.envs.registration.ENV_REGISTRY
        if self._name not in registry:
            raise unknown("TextArena game", self._name, registry)
        try:
            if isinstance(make := registry[self._name].entry_point, str):
                make = pkgutil.resolve_name(make)
        except (ImportError, SyntaxError) as error:
            hint = " It may need a later Python." if isinstance(error, SyntaxError) else ""
            raise InputError(f"TextArena cannot load {self._name}: {error}.{hint}") from None
        defaults = {key: each.default for key, each in inspect.signature(make).parameters.items()}
        for key in config.keys() - defaults.keys():
            raise unknown(f"setting of {self._name}", key, defaults)
        return self._library.make(self._name, **typed(config, defaults))

    @contextmanager
    def _running(self) -> Iterator[None]:
        with (
            _one_at_a_time,
            mock.patch.object(require("nltk", "textarena"), "download", lambda *_, **__: False),
            mock.patch.object(self._library.agents, "OpenRouterAgent", self._refuse_model),
        ):
            others = _swap_generators(self._states)
            try:
                yield
            except LookupError as error:
                if type(error) is not LookupError or "nltk" not in str(error).lower():
                    raise
                raise InputError(
                    f"{self._name} needs NLTK's data. Get it where rollmesh runs: "
                    "python -m nltk.downloader words averaged_perceptron_tagger_eng"
                ) from None
            finally:
                self._states = _swap_generators(others)

    def _refuse_model(self, *_: object, **__: object) -> NoReturn:
        raise InputError(f"{self._name} is not supported: it would send moves to OpenRouter.")


def _swap_generators(states: tuple[Any, Any]) -> tuple[Any, Any]:
    earlier = random.getstate(), numpy.random.get_state()
    random.setstate(states[0])
    numpy.random.set_state(states[1])
    return earlier
