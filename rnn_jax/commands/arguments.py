"""The arguments of the commands that take a run folder and a few `key=value` options."""

from collections.abc import Collection

from rnn_jax.errors import choices, require
from rnn_jax.sweep.overrides import split_commas


def folder_and_options(
    command: str, arguments: list[str], keys: Collection[str]
) -> tuple[str, dict[str, str]]:
    require(arguments, f"Name a run folder: rnn-jax {command} FOLDER")
    options = {}
    for argument in arguments[1:]:
        key, equals, value = argument.removeprefix("--").partition("=")
        require(
            equals and key in keys,
            f"rnn-jax {command} has no option '{argument}'. {choices(key, [k + '=' for k in keys])}",
        )
        options[key] = value
    return arguments[0], options


def as_list(value: str) -> list[str]:
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    return [item.strip() for item in split_commas(inner, ",") if item.strip()]
