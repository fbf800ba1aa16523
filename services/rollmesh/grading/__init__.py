"""Ways for a reward to tell a good reply from a bad one. Each suits `def`, and most `async def`."""

from rollmesh.grading.answers import last_boxed, last_number, parse_number
from rollmesh.grading.judges import by_rubric, matches_reference
from rollmesh.grading.outputs import same_output
from rollmesh.grading.pytest_reports import PytestReport, read_pytest, run_pytest
from rollmesh.grading.symbolic import check_math, same_math

__all__ = [
    "PytestReport",
    "by_rubric",
    "check_math",
    "last_boxed",
    "last_number",
    "matches_reference",
    "parse_number",
    "read_pytest",
    "run_pytest",
    "same_math",
    "same_output",
]
