"""Stand-in functions that take only the calls that the installed SDK's would."""

import functools
import inspect


def like(real):
    """The stand-in gets the real one's parameters, defaults filled in, as one namespace."""
    signature = inspect.signature(real)
    takes_self = next(iter(signature.parameters), None) == "self"

    def decorate(stand_in):
        assert inspect.iscoroutinefunction(stand_in) == _is_async(real), real

        @functools.wraps(stand_in)
        def bound(*arguments, **options):
            given = signature.bind(*arguments, **options)
            given.apply_defaults()
            own = [given.arguments.pop("self")] if takes_self else []
            return stand_in(*own, Arguments(given.arguments))

        return bound

    return decorate


class Arguments:
    def __init__(self, by_name):
        vars(self).update(by_name)


def _is_async(function):
    return inspect.iscoroutinefunction(inspect.unwrap(function))
