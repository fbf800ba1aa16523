import pytest

LONGEST = {
    "test_memory_stays_flat",
    "test_a_killed_service_leaves_nothing_running",
    "test_the_next_service_sweeps_what_even_the_janitor_left",
}


def pytest_itemcollected(item):
    if item.name in LONGEST:
        item.add_marker(pytest.mark.slow)
