"""Lists the public surface, one line for each name. After adding to it, write this output to surface.txt."""

import dataclasses
import importlib
import inspect
import re

import typer.main
from pydantic import BaseModel

from memfence_redis.cli.entry import build

MODULES = ["", ".models", ".prompt", ".diagnostics", ".testing", ".telemetry", ".ui", ".integrations.langgraph"]
MODULES += [".integrations.pydantic_ai", ".integrations.openai_agents"]
MADE_BY_US = ("BoundCall", "Lock", "Run", "Step")  # their constructors are private


def signature(function):
    found = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return re.sub(r" at 0x\w+", "", str(found.replace(parameters=bare, return_annotation=found.empty)))


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (signature(value) if inspect.isfunction(value) else "")
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("memfence_redis")]
    caught_as = [base.__name__ for base in value.__mro__[1:] if issubclass(base, Exception) and base.__name__[0] != "_"]
    yield " < ".join([name, *caught_as])
    if issubclass(value, BaseModel):
        yield from (f"{name}.{field}" for field in value.model_fields)
    elif dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value) if field.name[0] != "_")
    for member in sorted(
        {member for base in ours for member in vars(base) if member[0] != "_" or member == "__init__"}
    ):
        found = getattr(value, member, None)
        if member != "model_config" and not (member == "__init__" and value.__name__.endswith(MADE_BY_US)):
            yield f"{name}.{member}" + (signature(found) if inspect.isroutine(found) else "")


def surface(suffix):
    module = importlib.import_module(f"memfence_redis{suffix}")
    return {line for name in module.__all__ for line in describe(f"{module.__name__}.{name}", getattr(module, name))}


def commands():
    return {
        f"memfence {name} {'/'.join(parameter.opts + parameter.secondary_opts)}"
        for name, command in typer.main.get_command(build()).commands.items()
        for parameter in command.params
        if parameter.name != "lifeline"  # hidden, and only for `memfence dev`
    }


if __name__ == "__main__":
    print(*sorted(commands().union(*map(surface, MODULES))), sep="\n")
