"""Handing a command to a task that carries it out itself."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from sorespot.core.errors import InputError
from sorespot.core.runs.options import Common, with_common_options
from sorespot.core.runs.result import Result
from sorespot.core.runs.session import recipe_of
from sorespot.core.task import StructuredTask, any_task_named, registered_tasks

F = TypeVar("F", bound=Callable[..., Result])


def _structured_task(model: Any, common: Common) -> StructuredTask | None:
    try:
        keys = recipe_of(model, common).card_keys()[2]
        named = keys.get("task") and any_task_named(keys["task"])
    except InputError:  # the command itself says what is wrong, or takes a model that has no card
        return None
    tasks = (task for task in registered_tasks() if isinstance(task, StructuredTask))
    return next((task for task in tasks if task is named or (not named and task.recognises(model, keys))), None)


def command(function: F) -> F:
    """For a public function whose first parameter is the model."""
    signature = inspect.signature(with_common_options(function))

    @wraps(function)
    def dispatched(*positional: Any, **named: Any) -> Result:
        try:
            arguments = signature.bind(*positional, **named).arguments
        except TypeError:  # Python's own message names the function
            return function(*positional, **named)
        common = arguments.pop("common", {})
        if not (task := _structured_task(next(iter(arguments.values())), common)):
            return function(*positional, **named)
        task.require(function.__name__)

        def is_default(name: str, value: Any) -> bool:
            default = signature.parameters[name].default
            return value is default or (isinstance(value, str | int | float) and value == default)

        return task.run(function.__name__, {k: v for k, v in arguments.items() if not is_default(k, v)}, common)

    return cast(F, dispatched)
