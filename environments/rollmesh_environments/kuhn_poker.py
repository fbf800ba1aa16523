"""Zero-sum self-play. Each seat has its own baseline, so going first is no handicap."""

import itertools
import random
import re
from collections.abc import Iterator

import rollmesh as rm

EVAL_TASKS = 100
RULES = """This is Kuhn poker. The deck is J, Q and K, from low to high. Each player pays 1 \
and gets one card. If both check, the higher card wins 1. After a bet, a fold loses 1, and on a \
call the higher card wins 2. End each reply with your move in brackets. An illegal move loses 2."""
DECK = "JQK"
SEATS = ("first", "second")


class Hand(rm.Task):
    cards: tuple[str, str]
    system_prompt: str | None = RULES
    seats: dict[str, rm.Seat] = dict.fromkeys(SEATS, rm.Seat())

    async def play(self, agents: rm.Agents) -> None:
        moves: list[str] = []
        async with agents.first.talk() as first, agents.second.talk() as second:
            while legal := legal_moves(moves):
                player, so_far = len(moves) % 2, ", ".join(moves) or "none"
                moves.append("illegal")  # which stands if a limit stops the player
                offer = " or ".join(f"[{move}]" for move in legal)
                ask = f"You hold {self.cards[player]}. Moves so far: {so_far}. Play {offer}."
                named = re.findall(r"\[(\w+)\]", (await (first, second)[player].say(ask)).lower())
                if named and named[-1] in legal:
                    moves[-1] = named[-1]
        first.trace.record_reward("chips", won := self.won_by_first(moves))
        second.trace.record_reward("chips", -won)

    def won_by_first(self, moves: list[str]) -> int:
        stake = 1 if moves[-1] in ("check", "fold") else 2
        if moves[-1] in ("fold", "illegal"):
            return -stake if len(moves) % 2 else stake
        return stake if DECK.index(self.cards[0]) > DECK.index(self.cards[1]) else -stake


def legal_moves(moves: list[str]) -> tuple[str, ...]:
    if moves in ([], ["check"]):
        return "check", "bet"
    return ("call", "fold") if moves[-1] == "bet" else ()


@rm.taskset
def kuhn_poker(split: str) -> Iterator[Hand]:
    """Play a hand of Kuhn poker against oneself. 100 eval deals; the train split is endless."""
    draw = random.Random(split)
    for index in range(EVAL_TASKS) if split == "eval" else itertools.count():
        mine, theirs = draw.sample(DECK, 2)
        yield Hand(id=f"{split}-{index}", cards=(mine, theirs))
