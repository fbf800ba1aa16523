"""The one scripted model that both verifiers and rollmesh are run on."""

import json

from rollmesh.testing import Answer


def use(name, **arguments):
    return Answer(tool_calls=[(name, json.dumps(arguments))])


PLAYS = {
    "What is 1/4 + 1/4?": [r"It is \boxed{0.5}."],
    "What is 2 + 2?": [r" \boxed{5} "],
    "What is 3 + 4?": ["7"],
    "What is 5 + 5?": [Answer(r"\boxed{10} and so", finish_reason="length")],
    "Buy two eggs.": [
        use("price", item="eggs"),
        use("till_add", item="eggs", count=2),
        use("till_pay"),
    ],
    "Buy two milk.": [
        use("till_add", item="milk", count="some"),
        use("till_add", item="milk"),
        "What a useless shop.",
    ],
    "Buy two rum.": [use("till_add", item="rum", count=2), "I'll pocket it."],
    "Buy two figs.": [use("till_add", item="figs")],
    "Buy two tea.": [use("till_add", item="tea")] * 9,
    "Buy two jam.": ["No."],
    "Guess my word.": ["An otter?", "A heron?", "A vole?", "A lichen?"],
}


def script(call):
    if call.messages[0][1].startswith("Your word is"):
        return f"No, for the {call.turn + 1}. time."
    return PLAYS[call.prompt.removesuffix(" Be quick.")][call.turn]


def asked(calls):
    """What the model was sent, whichever way each client spells it."""
    return sorted(
        json.dumps([c.messages, [t["function"] for t in c.body.get("tools") or ()]], sort_keys=True)
        for c in calls
    )
