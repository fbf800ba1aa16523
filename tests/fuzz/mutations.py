"""Changes to an input that keep enough of its structure to get past the first check."""

import copy
import json

from tests.fuzz.target import Unusable, as_json

ODD_NUMBERS = (0, 1, -1, 0.5, 2**31, 2**32, 2**60, 10**30, 1e300, -1e300, float("nan"))
ODD_VALUES = (None, True, False, "", [], [None], [{}], {}, *ODD_NUMBERS)
ODD_VALUES += ("<90 deep>", "<190 deep>", "<1000 deep>")
ODD_TEXTS = (*" \t\n\r\0\"'\\/{}[],.-0aé\u2028\ufeff\ud83d", "\r\n", "\\ud83d", "1e999", "NaN")


def mutate(target, data, draw):
    return _change(target, data, draw, _mutate_json, _mutate_text)


def stretch(target, data, draw, size):
    """Repeats one short part until it takes about `size` bytes. The size decides nothing else."""

    def stretch_text(text, words, draw):
        start = draw.randint(0, len(text))
        unit = "".join(_word(words, draw) for _ in range(draw.randint(1, 3)))
        if draw.random() < 0.4:
            unit = text[start : start + draw.choice([1, 2, 4, 8, 16, 32, 64])] or unit
        rest = draw.choice([text[start:], "", "!"])
        return text[:start] + unit * (size // len(unit)) + rest

    def stretch_json(root, words, draw):
        places = [(h, k) for h, k in _places(root) if isinstance(h, list) or isinstance(h[k], str)]
        for holder, key in draw.sample(places, min(len(places), 1)):
            if isinstance(holder[key], str):
                holder[key] = stretch_text(holder[key], words, draw)
            else:
                holder[key:key] = [holder[key]] * (size // len(json.dumps(holder[key])))

    return _change(target, data, draw, stretch_json, stretch_text)


def _change(target, data, draw, change_json, change_text):
    if target.is_json:
        try:
            root = as_json(data, dict | list)
            change_json(root, target.words, draw)
            return json.dumps(root).encode()
        except (Unusable, RecursionError):
            pass
    changed = change_text(data.decode(errors="surrogateescape"), target.words, draw)
    return changed.replace("\ud83d", "\udcff").encode(errors="surrogateescape")


def _mutate_text(text, words, draw):
    start = draw.randint(0, len(text))
    end = start + draw.choice([0, 0, 0, 1, 1, 4, 16, len(text)])
    copied = text[(at := draw.randint(0, len(text))) : at + draw.randint(1, 60)]
    return text[:start] + draw.choice(["", copied, *[_word(words, draw)] * 4]) + text[end:]


def _mutate_json(root, words, draw):
    if not (places := list(_places(root))):
        return
    (holder, key), (other, other_key) = draw.choices(places, k=2)
    word, old = _word(words, draw), holder[key]
    odd, borrowed = copy.deepcopy((draw.choice(ODD_VALUES), other[other_key]))
    match draw.randrange(8), old:
        case 0, _:
            del holder[key]
        case 1 | 2, dict():
            old[word] = draw.choice([odd, borrowed, _word(words, draw)])
        case 1 | 2, list():
            old.insert(draw.randint(0, len(old)), copy.deepcopy(draw.choice([*old, borrowed])))
        case 1 | 2, str():
            holder[key] = _mutate_text(old, words, draw)
        case 1 | 2, int() | float():
            holder[key] = draw.choice([old + 1, old - 1, draw.choice(ODD_NUMBERS)])
        case 3, _:
            holder[key] = word
        case 4, _:
            holder[key] = borrowed
        case 5, _:
            holder[key] = draw.choice([[old], {word: old}, json.dumps(old)])
        case _:
            holder[key] = odd


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _word(words, draw):
    return draw.choice(words if words and draw.random() < 0.65 else ODD_TEXTS)
