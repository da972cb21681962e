"""Checks plain dictionaries of settings, and turns them into typed settings and parts."""

import dataclasses
import functools
import typing
from collections.abc import Collection, Mapping
from typing import Any

import pydantic

from rnn_jax.config.kinds import MODELS
from rnn_jax.config.lookup import find
from rnn_jax.config.part import TARGET, Part, Parts, children, fields_of, with_children
from rnn_jax.config.settings import Settings, keys_of
from rnn_jax.config.trial import DataConfig, ModelConfig, TrainConfig, Trial
from rnn_jax.errors import InputError, choices, describe_error, require

_PLAIN = bool | int | float | str | Part | None


class UnknownSetting(InputError):
    def __init__(self, key: str, valid: Collection[str], remedy: str = "") -> None:
        remedy = remedy or choices(key.rpartition(".")[2], valid)
        super().__init__(f"There is no setting {key}. {remedy}")
        self.key = key


def model_class(settings: Mapping[str, Any]) -> type[ModelConfig]:
    family = str(settings.get(TARGET) or settings.get("family"))
    kind = find("model", family, MODELS)
    require(
        isinstance(kind, type) and issubclass(kind, ModelConfig),
        f"model: {family} must be a subclass of Network or Baseline, from rnn_jax.parts.",
    )
    return kind


def parse_trial(settings: Mapping[str, Any]) -> Trial:
    """Its parts are only named. `resolved` imports and checks them."""
    for section in ("data", "model"):
        require(
            isinstance(settings.get(section), Mapping),
            f"No {section} is chosen. Set {section}= to one of those in `rnn-jax train --help`.",
        )
    seed = settings.get("seed", 0)
    require(type(seed) is int, f"seed must be a whole number, not '{seed}'.")
    own = dict(settings["model"])
    own["family"] = own.pop(TARGET, None) or own.get("family")
    without = own.pop("without", ())  # from conf/without/
    model = parse(model_class(own), own, "model.")
    for name, value in children(model).items():
        if isinstance(value, Parts) and without:
            kept = tuple(item for item in value.settings if item[1].target not in without)
            model = with_children(model, {name: dataclasses.replace(value, settings=kept)})
    return Trial(
        data=parse(DataConfig, settings["data"], "data."),
        model=model,
        train=parse(TrainConfig, settings.get("train", {}), "train."),
        seed=seed,
    )


def parse[T](kind: type[T], settings: Any, prefix: str = "") -> T:
    try:
        return _adapter(kind).validate_python(settings)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        raise _explained(error, kind, prefix) from None


def resolved[T](node: T, prefix: str = "") -> T:
    """With every part below it imported and checked, and the parts' defaults filled in."""
    is_part = isinstance(node, Part) and not isinstance(node, Parts)
    own = _part_settings(node, prefix[:-1]) if is_part else children(node)  # type: ignore[arg-type]
    for name, value in own.items():
        require(
            isinstance(value, typing.Hashable) and not isinstance(value, Mapping),
            f"{prefix}{name} cannot be a {type(value).__name__}. Give it a number, a text, or a "
            "type such as tuple[int, ...].",
        )
        if isinstance(value, Part | Settings):
            own[name] = resolved(value, f"{prefix}{name}.")
    if not isinstance(node, Part):
        return with_children(node, own)
    part = dataclasses.replace(node, settings=tuple(own.items()))
    if is_part and hasattr(part.definition, "check"):
        try:
            part(*part.leading).check()
        except Exception as error:
            cause = error if isinstance(error, InputError) else describe_error(error)
            raise InputError(f"{prefix[:-1]}: {cause}") from error
    return part


def _part_settings(part: Part, key: str) -> dict[str, Any]:
    if not part.target:
        raise UnknownSetting(key, (), f"Name the part: {key}=NAME, or {TARGET} in its mapping.")
    bases = " or ".join(base.__name__ for base in part.base_classes())
    if not part.accepts(find(key, part.target, part.built_in)):
        function = (
            ", or a function of the learning_rate" if "learning_rate" in part.supplied else ""
        )
        raise InputError(f"{key}: {part.target} must be a subclass of {bases}{function}.")
    given, fields, settings = children(part), part.fields, {}
    for name in given.keys() - fields.keys():
        raise UnknownSetting(f"{key}.{name}", fields, "" if fields else _no_settings(part))
    for name, field in fields.items():
        value = given.get(name, field.default)
        require(value is not field.empty, f"{key}.{name} is not set. Give it a value.")
        if name in given and value != field.default:
            value = _checked(f"{key}.{name}", field.annotation, value)
        elif name in given:
            value = field.default  # 1 and 1.0 are one setting
        if all(isinstance(v, _PLAIN) for v in (value if isinstance(value, tuple) else [value])):
            settings[name] = value
        else:  # a default such as an initialiser is left to the class
            require(name not in given, f"{key}.{name} must be a number, a text, or a list of them.")
    return settings


def _no_settings(part: Part) -> str:
    own = (
        "" if part.target in part.built_in else " A setting needs a type, as in `rate: float = 1`."
    )
    return f"{part.target} has none.{own}"


def _checked(key: str, hint: Any, value: Any) -> Any:
    try:
        value = _adapter(hint).validate_python(value)
    except pydantic.ValidationError as error:
        raise _refusal(key, error.errors()[0]) from None
    except (pydantic.PydanticUserError, TypeError):  # a type that says nothing of plain values
        pass
    return tuple(value) if isinstance(value, list) else value


@functools.lru_cache(256)
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    config: Any = None if dataclasses.is_dataclass(kind) else Settings.__pydantic_config__
    return pydantic.TypeAdapter(kind, config=config)


def _explained(error: pydantic.ValidationError, kind: Any, prefix: str) -> InputError:
    first, key = error.errors()[0], prefix
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause
    for name in map(str, first["loc"]):
        if name not in keys_of(kind):
            return UnknownSetting(key + name, keys_of(kind))
        key += name + "."
        hint = fields_of(kind)[name].annotation
        sections = [k for k in (hint, *typing.get_args(hint)) if hasattr(k, "_at_least")]
        if not sections:
            break
        kind = sections[0]
    return _refusal(key[:-1], first)


def _refusal(key: str, error: Mapping[str, Any]) -> InputError:
    if error["type"] == "missing":
        return InputError(f"{key} is not set. Give it a value.")
    wanted = error["msg"].replace("Input should be", "it must be").split(", unable")[0]
    wanted = wanted.removeprefix("Value error, ").rstrip(".")
    return InputError(f"{key} cannot be '{error['input']}': {wanted}.")
