"""Checks plain dictionaries of settings, and turns them into the dataclasses of `config`."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic

from rnn_jax.config import DataConfig, ModelConfig, TrainConfig, Trial, listed
from rnn_jax.errors import InputError, choices, require

T = TypeVar("T")

MODEL_CLASSES: dict[str, type[Any]] = {
    family: kind
    for kind in typing.get_args(typing.get_type_hints(Trial)["model"])
    for family in typing.get_args(typing.get_type_hints(kind)["family"])
}


def keys_of(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def model_class(settings: Mapping[str, Any]) -> type[ModelConfig]:
    family = str(settings.get("family"))
    require(
        family in MODEL_CLASSES, f"model.family is '{family}'. {choices(family, MODEL_CLASSES)}"
    )
    return MODEL_CLASSES[family]


def parse_trial(settings: Mapping[str, Any]) -> Trial:
    for section in ("data", "model"):
        require(
            isinstance(settings.get(section), Mapping),
            f"No {section} is chosen. Set {section}= to one of those in `rnn-jax train --help`.",
        )
    seed = settings.get("seed", 0)
    require(type(seed) is int, f"seed must be a whole number, not '{seed}'.")
    model = dict(settings["model"])
    if (without := model.pop("without", None)) and model.get("reweight"):  # from conf/without/
        model["reweight"] = [name for name in listed(model["reweight"]) if name not in without]
    return Trial(
        data=parse(DataConfig, settings["data"], "data."),
        model=parse(model_class(model), model, "model."),  # type: ignore[arg-type]
        train=parse(TrainConfig, settings.get("train", {}), "train."),
        seed=seed,
    )


def parse(kind: type[T], settings: Any, prefix: str = "") -> T:
    try:
        return _adapter(kind).validate_python(settings)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        raise _explained(error, kind, prefix) from None


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def _explained(error: pydantic.ValidationError, kind: Any, prefix: str) -> InputError:
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause
    key = prefix
    for part in map(str, first["loc"]):
        if part not in keys_of(kind):
            return InputError(f"There is no setting {key}{part}. {choices(part, keys_of(kind))}")
        key += part + "."
        hint = typing.get_type_hints(kind)[part]
        sections = [k for k in (hint, *typing.get_args(hint)) if dataclasses.is_dataclass(k)]
        if not sections:
            break
        kind = sections[0]
    if first["type"] == "missing":
        return InputError(f"{key[:-1]} is not set. Give it a value.")
    wanted = first["msg"].replace("Input should be", "it must be").split(", unable")[0]
    return InputError(f"{key[:-1]} cannot be '{first['input']}': {wanted}.")
