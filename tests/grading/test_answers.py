from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmesh.core.errors import InputError
from rollmesh.grading import last_boxed, last_number, parse_number

PIECES = [*"0123456789,.-+/^{}e $%':x\n", "\\frac", "\\boxed", "\\times", "\\", "10^", "½", "٣"]
noise = st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text()
balanced = st.recursive(
    st.sampled_from(["x", "1", "\\{", "\\}", "\\\\", "+"]),
    lambda inner: st.builds("{}{{{}}}".format, inner, inner),
)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (r"\boxed{1} no, \boxed{ 2 }.", "2"),
        (r"\boxed{\frac{1}{\sqrt{2}}} {", r"\frac{1}{\sqrt{2}}"),
        (r"\boxed {\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{\boxed{3}}", "3"),
        (r"\boxed{1} no, \boxed{2", None),
        ("boxed{1}", None),
    ],
)
def test_last_boxed(reply, expected):
    assert last_boxed(reply) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("3 + 4 = 7.", "7"),
        ("It costs $1,234.50, I think", "1234.5"),
        ("-$5", "-5"),
        ("$-5", "-5"),
        ("**\u22125**", "-5"),
        ("答案是-5。", "-5"),
        ("\uff11\uff12\uff0e\uff15", "12.5"),
        (r"x \approx-5", "-5"),
        (r"\boxed{- \frac{1}{2}}", "-1/2"),
        ("pages 10-15", "15"),
        ("Results:\n- 5", "5"),
        ("so...5", "5"),
        ("about -.5", "-1/2"),
        (r"1{,}000{,}000", "1000000"),
        (r"10,\!000", "10000"),
        ("1 000 000", "1000000"),
        ("in 2020 100", "100"),
        ("1'000", "1000"),
        ("12,34,567", "1234567"),
        ("1, 2, 3", "3"),
        ("2/3", "2/3"),
        ("-2 1/2", "-5/2"),
        (r"2\dfrac{1}{2}", "5/2"),
        (r"\frac12", "1/2"),
        ("1.5E+3", "1500"),
        (r"1.5 \times 10^{-3}", "0.0015"),
        (r"25 cm^2 or 25\text{ cm}^{2}", "25"),
        (r"90^\circ", "90"),
        ("50%", "50"),
        ("0.30000000000000000001", "0.30000000000000000001"),
    ],
)
def test_last_number(reply, expected):
    assert last_number(reply) == Fraction(expected)


@pytest.mark.parametrize(
    "text",
    [
        *["", "none", "3,5", "0,125", "1,2345", "1.2.3", "1.234,5", "1/0", "1/2/2024", "3:45"],
        *["2^10", "2^{10}", "3²", "2½", r"\sqrt{2}", r"\frac{\pi}{2}", "x/2", "1e999999999"],
    ],
)
def test_what_has_no_one_reading_is_no_number(text):
    assert last_number(text) is None
    with pytest.raises(InputError):
        parse_number(text)


@pytest.mark.parametrize("text", ["5 apples", "(5)", "5-", "1, 2", "about 5", "nan", "x^2"])
def test_an_answer_must_be_a_number_and_nothing_else(text):
    with pytest.raises(InputError, match="is not a number"):
        parse_number(text)


@pytest.mark.parametrize("text", ["$5", r"\$5", "5 €", "£ 5", "5%", r"5\%", "+5.00", " 005 "])
def test_an_answer_may_have_a_currency_or_percent_sign(text):
    assert parse_number(text) == 5


def test_thousands_of_digits_stay_exact():
    assert last_number("1" + "0" * 4999 + "1") == 10**5000 + 1


@pytest.mark.parametrize(
    "piece", ["9", "1,", " 100", "1/", "2^", "1e", "{", r"\boxed{", r"\frac{1", "\\", " ", "-$"]
)
def test_a_reply_that_repeats_itself_is_read(piece):
    reply = piece * 50_000 + " so \\boxed{7}"
    assert (last_number(reply), last_boxed(reply)) == (7, "7")


@given(noise)
def test_no_text_raises_and_an_accepted_answer_can_be_matched(text):
    last_boxed(text)
    found = last_number(text)
    try:
        number = parse_number(text)
    except InputError:
        return
    assert found == number


@given(noise, balanced)
def test_a_final_box_is_found_after_anything(before, content):
    assert last_boxed(f"{before} \\boxed{{{content}}}.") == content


@given(noise, st.decimals(allow_nan=False, allow_infinity=False, places=4), st.sampled_from("fe"))
def test_a_final_decimal_is_found_after_anything(before, number, style):
    assert last_number(f"{before} It is {number:,{style}}.") == Fraction(number)


@given(st.fractions())
def test_fractions_are_exact(number):
    assert last_number(f"It is {number}.") == number
    assert last_number(rf"$\frac{{{number.numerator}}}{{{number.denominator}}}$") == number
