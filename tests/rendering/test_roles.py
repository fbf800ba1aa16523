"""System messages for which a template has no place, and images, for which none has."""

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.base import StoredReply
from rollmesh.core.errors import InputError
from tests.rendering.test_renderer import ids_of, renderer_for, user

TURN = "{{ '<|im_start|>' ~ m.role ~ '\\n' ~ m.content ~ '<|im_end|>\\n' }}"
PROMPT = "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
LATE = "m.role == 'system' and not loop.first"
TWICE = "not loop.first and loop.previtem.role == m.role"


def each(body, messages="messages"):
    return f"{{% for m in {messages} %}}{body}{{% endfor %}}"


def refusing(condition):
    return each(f"{{{{ raise_exception('No.') if {condition} }}}}{TURN}")


AS_USER = "system:a+b user:c assistant:d user:e user:f"
CASES = {
    "takes any": (each(TURN), "system:a system:b user:c assistant:d system:e user:f"),
    "refuses": (refusing(LATE), AS_USER),
    "drops": (each(f"{{% if not ({LATE}) %}}{TURN}{{% endif %}}"), AS_USER),
    "hoists": (
        each(TURN, "messages if m.role == 'system'") + each(TURN, "messages if m.role != 'system'"),
        "system:a system:b user:c assistant:d user:e user:f",
    ),
    "alternates": (refusing(f"{LATE} or {TWICE}"), "system:a+b user:c assistant:d user:e+f"),
    "has none": (refusing(f"m.role == 'system' or {TWICE}"), "user:a+b+c assistant:d user:e+f"),
}


@pytest.mark.parametrize("kind", CASES)
def test_every_system_message_reaches_the_model_and_keeps_its_own_node(tokenizers, kind):
    template, turns = CASES[kind]
    renderer = renderer_for(tokenizers["stable"], chat_template=template + PROMPT)
    roles = ["system", "system", "user", "assistant", "system", "user"]
    messages = [pb.Message(role=r, content=text) for r, text in zip(roles, "abcdef", strict=True)]
    written = (turn.replace(":", "\n").replace("+", "\n\n") for turn in turns.split())
    expected = "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in written)

    first = renderer.render(messages[:3], [], [])
    sampled = [*renderer._vocabulary.encode("d")[0], *renderer.stop_ids]
    second = renderer.render(messages, [], [StoredReply(3, sampled, first.note)])

    assert second.kept == 4
    text = renderer.decode([*ids_of(first), *sampled, *ids_of(second)])
    assert text == expected + "<|im_start|>assistant\n"
    bodies = [
        renderer.decode([id for id, on in zip(piece.ids, piece.is_content, strict=True) if on])
        for piece in (*first.pieces, *second.pieces)
    ]
    assert bodies == list("abcef")


@pytest.mark.parametrize("kind", ["stable", "forgetful"])
def test_an_image_is_refused_and_never_dropped(tokenizers, kind):
    renderer = renderer_for(tokenizers[kind])
    seen = pb.Message(role="tool", images=[pb.Image(media_type="image/png", data=b"png")])
    note = renderer.render([user("Look.")], [], []).note
    for replies in ([], [StoredReply(1, renderer.stop_ids, note)]):
        with pytest.raises(InputError, match="image in a message from the tool"):
            renderer.render([user("Look."), pb.Message(role="assistant"), seen], [], replies)
