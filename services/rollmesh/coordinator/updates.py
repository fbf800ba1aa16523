"""The settings of a run that may change while it goes on."""

import copy

from rollmesh import v1 as pb
from rollmesh.coordinator.store.books import Books
from rollmesh.core.errors import InputError


def update(books: Books, request: pb.UpdateRunRequest) -> None:
    run, before = books.run, copy.copy(books.run)
    if request.HasField("policy_version"):
        if request.policy_version < run.policy_version:
            raise InputError(
                f"The policy version is {run.policy_version} and cannot go back to "
                f"{request.policy_version}: samples of the weights in between would pass for "
                "fresh. Give a checkpoint's weights a higher number, or start another run."
            )
        run.policy_version = request.policy_version
    if request.HasField("concurrency"):
        run.config.concurrency = request.concurrency
    if request.endpoints:
        run.config.model.endpoints[:] = request.endpoints
    if request.HasField("paused"):
        run.paused = request.paused
    if run != before:
        books.changed()


def create_again(books: Books, given: pb.RunConfig, *, with_concurrency: bool) -> None:
    """What `CreateRun` does to a run that exists."""
    run, before = books.run, copy.copy(books.run)
    for model, stored in same_models(given, run.config):
        if model.endpoints and model.endpoints != stored.endpoints:
            stored.endpoints[:] = model.endpoints
    if with_concurrency:
        run.config.concurrency = given.concurrency
    if run != before:
        books.changed()
    books.retry_feed()


def same_models(given: pb.RunConfig, stored: pb.RunConfig) -> list[tuple[pb.Model, pb.Model]]:
    names = given.seats.keys() & stored.seats.keys()
    seats = [(given.seats[name].model, stored.seats[name].model) for name in names]
    return [(given.model, stored.model), (given.judge, stored.judge), *seats]
