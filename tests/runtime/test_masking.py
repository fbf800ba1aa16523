import itertools

from hypothesis import given
from hypothesis import strategies as st

from rollmesh.core.masking import Mask

# One starts another, and one ends as a third begins.
SECRETS = {"A": "abababab", "B": "ababababcc", "C": "ccabccab"}
PIECES = st.sampled_from([*SECRETS.values(), "ab", "cc", "a", " "])


def test_the_longest_value_is_masked_and_a_short_one_is_not():
    mask = Mask(SECRETS | {"PORT": "8080", "EMPTY": ""})
    assert mask.apply(b"ababababcc abababab 8080", is_last=True) == b"${B} ${A} 8080"


@given(st.lists(PIECES).map("".join), st.sets(st.integers(0, 100)))
def test_where_the_chunks_end_changes_nothing(text, cuts):
    data, mask = text.encode(), Mask(SECRETS)
    spans = itertools.pairwise([0, *sorted(cuts), None])
    shown = b"".join(mask.apply(data[start:end], is_last=end is None) for start, end in spans)
    assert shown == Mask(SECRETS).apply(data, is_last=True)
    assert not any(value.encode() in shown for value in SECRETS.values())
