"""Fakes for testing tasksets, harnesses and trainers without a model."""

from rollmesh.testing.model import FakeModel
from rollmesh.testing.script import Answer, Call
from rollmesh.testing.tokenizer import CHATML, write_tokenizer

__all__ = ["CHATML", "Answer", "Call", "FakeModel", "write_tokenizer"]
