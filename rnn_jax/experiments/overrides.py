"""Rewrites what users type into Hydra's grammar, so that shell quoting alone is enough."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rnn_jax.config.lookup import name_of
from rnn_jax.errors import require
from rnn_jax.store.files import escaped

_LISTS = {"data.time", "data.target", "data.past", "data.future", "wandb.tags"}
_LISTS |= {"data.id", "data.missing_value", "train.freeze"}
_TEXTS = {"data.path", "data.time_format", "data.sheet", "data.timezone", "data.step"}
_TEXTS |= {"data.remove.masks", "train.init"}
_TEXTS |= {"data.name", "data.source.url", "data.source.sha256", "data.source.file"}
_RUN_TEXTS = {"out", "wandb.project", "wandb.entity", "wandb.group"}
_RUN_TEXTS |= {"cluster.partition", "cluster.coordinator"}
_SECTIONS = ("data.", "model.", "train.", "engine.", "search.", "wandb.", "cluster.")
_ROOT_KEYS = ("seed", "out", "size", "dry_run", "stale")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def to_hydra(argument: str, multirun: bool, hides_parts: bool = True) -> str:
    """One `key=value`. Our keys get `++`, so that we, not Hydra, explain a wrong one.

    Hydra cannot put a mapping where a list is, but a part may be either. So its key gets slashes,
    which make it a key apart; `setting_key` undoes that.
    """
    key, equals, value = argument.partition("=")
    bare = key.lstrip("+")
    if bare == "model._target_":
        return f"model={value}"
    if not equals or not (bare.startswith(_SECTIONS) or bare in _ROOT_KEYS):
        return argument
    if value in ("null", "None"):  # `wandb agent` writes null as None
        value = "null"
    elif bare in _RUN_TEXTS:
        value = _quoted(value, interpolate=True)
    elif bare == "wandb.tags":
        value = _text(value if value.startswith("[") else f"[{value}]", may_be_list=True)
    elif bare in _TEXTS | _LISTS:
        sweeps = multirun and not (bare == "data.path" and Path(value).expanduser().is_file())
        values = split_commas(value, r",(?! )") if sweeps else [value]
        value = ",".join(_text(v, bare in _LISTS) for v in values)
    is_nested = bare.count(".") > 1 or "{" in value or bare == "model.reweight"
    if hides_parts and is_of_parts(bare) and is_nested:
        bare = bare.replace(".", "/")
    return f"++{bare}={value}"


def is_of_parts(key: str) -> bool:
    return key.startswith(("model.", "train."))


def setting_key(override: object) -> str:
    """The key of an override, or of its text, as the user knows it."""
    key = str(getattr(override, "input_line", override)).partition("=")[0]
    return key[2:].replace("/", ".") if key.startswith("++") else key.lstrip("+~")


def typed_keys(overrides: Iterable[str]) -> set[str]:
    return {setting_key(text) for text in overrides if not text.startswith("~")}


def _text(value: str, may_be_list: bool) -> str:
    if value == "null":
        return value
    if may_be_list and value.startswith("[") and value.endswith("]"):
        items = [item.strip() for item in split_commas(value[1:-1], ",")]
        return "[" + ",".join(_quoted(item) for item in items if item) + "]"
    return _quoted(value)


def _quoted(text: str, interpolate: bool = False) -> str:
    if re.fullmatch(_QUOTED, text):
        return text
    return _always_quoted(text if interpolate else escaped(text))


def _always_quoted(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + "\\'" * len(m[2]), text) + "'"


def split_commas(text: str, comma: str) -> list[str]:
    """Splits at the commas that are outside brackets and quoted items."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(rf"(?:^|(?<=[,\[])) ?(?:{_QUOTED})|[][()]|{comma}", text):
        depth += (found[0] in ("(", "[")) - (found[0] in (")", "]"))
        if found[0] == "," and depth <= 0:
            parts.append(text[start : found.start()])
            start = found.end()
    return [*parts, text[start:]]


def python_value(value: Any) -> str:
    """Exactly this Python value, as the right side of an override."""
    if isinstance(value, str | os.PathLike):
        return _always_quoted(escaped(os.fspath(value)))
    require(
        not hasattr(value, "init") or isinstance(value, type),
        "A part was given already built. Give its class or function, such as optax.sgd, and its "
        "settings as keys.",
    )
    if callable(value):
        return name_of(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{python_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Iterable):
        return "[" + ",".join(map(python_value, value)) + "]"
    return "null" if value is None else str(value)
