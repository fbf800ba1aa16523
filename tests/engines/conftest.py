from contextlib import ExitStack

import pytest

from rollmesh.testing import FakeModel
from tests.support.runs import obedient

ENGINES = {"prime-rl": "vllm", "vllm-completions": "vllm"}


@pytest.fixture
def serve(new_run, tokenizers):
    """Starts a fake of one kind of token server. Its `new_run` makes runs on it."""
    with ExitStack() as stack:

        def serve(server, script=obedient, tokenizer=None, **options):
            tokenizer = tokenizer or tokenizers["stable"]
            fake = stack.enter_context(FakeModel(script, tokenizer, server=server, **options))

            def run_on_it(model=(), **settings):
                model = {"endpoints": [fake.url]} | dict(model)
                return new_run(engine=ENGINES.get(server, server), model=model, **settings)

            fake.new_run = run_on_it
            return fake

        yield serve
