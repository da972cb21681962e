"""The arguments of the commands that take a few `key=value` options rather than a Hydra config."""

import importlib
from collections.abc import Collection
from pathlib import Path

from rnn_jax.errors import InputError, choices, require
from rnn_jax.store.exports import Export
from rnn_jax.sweeping.overrides import split_commas

_SUFFIXES = {"forecast": (".csv", ".parquet"), "plot": (".png", ".svg", ".pdf")}


def folder_and_options(
    command: str, arguments: list[str], keys: Collection[str]
) -> tuple[str, dict[str, str]]:
    require(arguments, f"Name a run folder: rnn-jax {command} FOLDER")
    options, rest = {}, iter(arguments[1:])
    for argument in rest:
        key, equals, value = argument.removeprefix("--").partition("=")
        if argument.startswith("--") and not equals:
            equals, value = "=", next(rest, "")
        require(
            equals and key in keys,
            f"rnn-jax {command} has no option '{argument}'. Write key=value. {choices(key, keys)}",
        )
        options[key] = value
    return arguments[0], options


def as_list(value: str) -> list[str]:
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    return [item.strip() for item in split_commas(inner, ",") if item.strip()]


def load_extensions(folder: str | None, model: dict) -> None:
    """Imports the modules that a stored model names, but only from a folder that the user gave."""
    if folder is None:
        return
    from rnn_jax.settings import model_class, parse
    from rnn_jax.sweeping.compose import allow_extensions

    allow_extensions(Path(folder))
    for module in parse(model_class(model), model, "model.").extension_modules:
        if Path(folder, *module.split(".")).with_suffix(".py").is_file():
            importlib.import_module(module)


def export(key: str, text: str | None, form: str) -> Export | None:
    """Where the forecast or the plot goes, if it was asked for."""
    if text is None:
        return None
    path, suffixes = Path(text).expanduser(), _SUFFIXES[form]
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{key}: '{text}' must be a file ending in {' or '.join(suffixes)}.")
    return Export(path, form)
