"""The taskset of TextArena's games. With several players, the policy plays against itself."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated, Any, NamedTuple

import pydantic

import rollmesh as rm
from rollmesh.core.errors import InputError
from rollmesh.ecosystems.generated import Generated, Seed, Size, seeds
from rollmesh.ecosystems.textarena_game import MAX_PLAYERS, Game

LOSS, WIN = -1.0, 1.0
MAX_PASSES = 200
_FROM_A_BAD_MOVE = (ValueError, IndexError, KeyError, OverflowError, RecursionError)
"""What a game raises for a move that it did not think to check, such as a cell off its board."""


class _Forfeit(NamedTuple):
    players: set[int]
    reason: str


class Match(rm.Task):
    game: str
    config: dict[str, pydantic.JsonValue]
    players: int
    seed: int
    floor: pydantic.FiniteFloat = LOSS

    def new_game(self) -> Game:
        """The same one every time."""
        game = Game(self.game, self.config, self.seed)
        game.start(self.players)
        return game

    # Not `async`: a game's code can take seconds, and other episodes share the event loop.
    def play(self, agents: Any) -> None:
        game = self.new_game()
        talks: dict[int, Any] = {}
        if not (forfeit := self._take_turns(game, agents, talks)):
            rewards, notes = game.outcome()
        else:
            rewards = {each: LOSS if each in forfeit.players else WIN for each in talks}
            notes = {
                each: {"reason": forfeit.reason, "invalid_move": each in forfeit.players}
                for each in talks
            }
        for player, talk in talks.items():
            reward, is_invalid = rewards[player], bool(notes[player].get("invalid_move"))
            # After an invalid move, some games put their complaint where the reward belongs.
            is_misplaced = is_invalid and isinstance(reward, str)
            talk.trace.record_reward("game", LOSS if is_misplaced else reward)
            talk.trace.record_metric("invalid_move", is_invalid)
            talk.trace.info["reason"] = reward if is_misplaced else str(notes[player].get("reason"))

    def _take_turns(self, game: Game, agents: Any, talks: dict[int, Any]) -> _Forfeit | None:
        """A player whom a limit has stopped makes empty moves, and the game's rules judge those."""
        stopped: set[int] = set()
        passes, is_over = 0, False
        with ExitStack() as seated:
            while not is_over:
                player, news = game.observe()
                if player not in talks:  # one who never moves has no trace, to sway no baseline
                    talk = agents[seat_names(self.players)[player]].talk(hide_prompt=True)
                    talks[player] = seated.enter_context(talk)
                try:
                    move = "" if player in stopped else talks[player].say(news)
                except rm.AgentStopped:
                    stopped.add(player)
                    move = ""
                if (passes := passes + (player in stopped)) > MAX_PASSES:
                    return _Forfeit(stopped, "A limit stopped a player before the game ended.")
                try:
                    is_over = game.move(move)
                except InputError:
                    raise
                except _FROM_A_BAD_MOVE as error:
                    return _Forfeit({player}, f"The game could not take a move: {error!r:.300}")
        return None


def seat_names(players: int) -> list[str]:
    return ["agent"] if players == 1 else [f"player{number}" for number in range(players)]


@rm.taskset
def textarena(
    split: str,
    source: str,
    players: Annotated[int, pydantic.Field(ge=1, le=MAX_PLAYERS)] | None = None,
    config: dict[str, pydantic.JsonValue] | None = None,
    size: Size | None = None,
    seed: Seed = 0,
    system_prompt: str | None = None,
) -> Sequence[Match]:
    """A game of TextArena, as in textarena:TicTacToe-v0."""
    if source.startswith("WordChains") and sys.flags.hash_randomization:
        raise InputError(
            f"{source} draws from a set, whose order differs between processes. "
            "Start rollmesh with PYTHONHASHSEED=0."
        )
    own_seeds, config = seeds(split, seed, size), config or {}
    trial = Game(source, config, own_seeds.start)
    if players:
        trial.start(players)
    count = players or trial.fewest_players()

    def make(number: int) -> Match:
        return Match(
            id=f"{source}-{number}",
            system_prompt=system_prompt,
            seats=dict.fromkeys(seat_names(count), rm.Seat()),
            game=source,
            config=config,
            players=count,
            seed=number,
        )

    return Generated(make, own_seeds)
