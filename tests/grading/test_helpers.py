import subprocess
import sys

import pytest

from rollmesh.core.errors import InputError
from rollmesh.grading import same_math, same_output


@pytest.mark.parametrize(
    ("expected", "tolerance", "same", "different"),
    [
        ("1 2\n3", None, ["1 2 \r\n3\r\n\n"], ["1  2\n3", " 1 2\n3", "1 2\n\n3", "1 2 3", "1 2"]),
        ("", None, ["\n"], ["\0", "0"]),
        ("Yes 1", None, [], ["yes 1", "Yes 1.0"]),
        ("a 0.5", 0, ["a\t 5e-1", "a +.50"], ["b 0.5", "a 0.5 0.5", "a 0.50000000000000000001"]),
        ("0.3", 0.1, ["0.2", "0.4"], ["0.41", "nan", "inf", "0_3", "1e999", "9" * 10**6, ""]),
        ("2000000.0", 1e-6, ["2000002"], ["2000003"]),
        (str(10**30), 1e-6, ["1e30"], [str(10**30 + 1), f"{10**30 + 1}.0"]),
        ("nan", 1, ["nan"], ["0"]),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_outputs_are_compared(expected, tolerance, same, different):
    matching = [
        each for each in same + different if same_output(each, expected, tolerance=tolerance)
    ]
    assert matching == same


@pytest.mark.parametrize("tolerance", [-1, float("nan"), float("inf")])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(InputError, match="tolerance"):
        same_output("1", "1", tolerance=tolerance)


def test_mathematics_takes_one_answer_or_several_and_refuses_one_that_nothing_equals():
    pytest.importorskip("math_verify", reason="needs the extra `math`")
    assert same_math(r"\boxed{12}", r"So $\boxed{24/2}$.") and same_math("7", ["1", "7"])
    assert not same_math(r"\boxed{1}", "12")
    for answer in (r"\frac{1}{", []):
        with pytest.raises(InputError, match="cannot parse"):
            same_math("1", answer)


def test_importing_loads_nothing_heavy():
    code = "import sys, rollmesh.grading; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"grpc", "math_verify", "numpy", "pydantic", "pytest", "sympy"}
