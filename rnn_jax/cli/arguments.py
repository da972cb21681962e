"""The arguments of the commands that take a few `key=value` options rather than a Hydra config."""

from collections.abc import Collection
from pathlib import Path

from rnn_jax.config.lookup import allow_extensions
from rnn_jax.errors import InputError, choices, require
from rnn_jax.experiments.overrides import split_commas
from rnn_jax.store.exports import Export

_SUFFIXES = {"forecast": (".csv", ".parquet"), "plot": (".png", ".svg", ".pdf")}


def folder_and_options(
    command: str, arguments: list[str], keys: Collection[str]
) -> tuple[str, dict[str, str]]:
    require(arguments, f"Name a run folder: rnn-jax {command} FOLDER")
    return arguments[0], key_values(command, arguments[1:], keys)


def key_values(command: str, arguments: list[str], keys: Collection[str]) -> dict[str, str]:
    options, rest = {}, iter(arguments)
    for argument in rest:
        key, equals, value = argument.removeprefix("--").partition("=")
        if argument.startswith("--") and not equals:
            equals, value = "=", next(rest, "")
        require(
            equals and key in keys,
            f"rnn-jax {command} has no option '{argument}'. Write key=value. {choices(key, keys)}",
        )
        options[key] = value
    if "config-dir" in options:
        allow_extensions(Path(options["config-dir"]))
    return options


def flag(key: str, text: str) -> bool:
    require(text.lower() in ("true", "false"), f"{key} must be true or false, not '{text}'.")
    return text.lower() == "true"


def as_list(value: str) -> list[str]:
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    return [item.strip() for item in split_commas(inner, ",") if item.strip()]


def export(key: str, text: str | None, form: str) -> Export | None:
    """Where the forecast or the plot goes, if it was asked for."""
    if text is None:
        return None
    path, suffixes = Path(text).expanduser(), _SUFFIXES[form]
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{key}: '{text}' must be a file ending in {' or '.join(suffixes)}.")
    return Export(path, form)
