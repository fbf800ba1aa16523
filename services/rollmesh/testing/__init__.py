"""Fakes for testing tasksets, harnesses and trainers without a model."""

from rollmesh.testing.apis.tokens import routed_experts
from rollmesh.testing.apis.vllm import image_length
from rollmesh.testing.model import FakeModel
from rollmesh.testing.script import Answer, Call
from rollmesh.testing.tokenizer import CHATML, IMAGE, write_tokenizer

__all__ = [
    "CHATML",
    "IMAGE",
    "Answer",
    "Call",
    "FakeModel",
    "image_length",
    "routed_experts",
    "write_tokenizer",
]
