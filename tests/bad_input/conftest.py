import functools

import pytest

from rollmesh.testing import FakeModel
from tests.bad_input.lab import Lab, patient
from tests.bad_input.verdicts import Cases
from tests.support.cluster import PEERS


@pytest.fixture(scope="session")
def started_lab(tmp_path_factory, tokenizers):
    with FakeModel(patient, tokenizers["stable"]) as model:
        lab = Lab(tmp_path_factory.mktemp("lab"), model)
        try:
            lab.start(*PEERS, "policy")
            lab.start("coordinator")
            yield lab
        finally:
            lab.stop(*lab.processes)


@pytest.fixture
def lab(started_lab):
    yield started_lab
    started_lab.assert_unharmed()


@pytest.fixture(params=["sample", pytest.param("everything", marks=pytest.mark.slow)])
def cases_of(request):
    return functools.partial(Cases, everything=request.param == "everything")


@pytest.fixture(scope="module")
def bystanders(started_lab):
    with started_lab.bystanders():
        yield
