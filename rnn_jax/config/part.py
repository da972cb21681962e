"""A part as plain data: the name of a class, and the settings to build it with."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, get_args, get_type_hints

from rnn_jax.config.lookup import find
from rnn_jax.config.settings import Settings, Traced

TARGET = "_target_"


@dataclass(frozen=True)
class Part:
    """Calling it builds the part. Each subclass is a kind, and can be the type of a setting."""

    target: str
    settings: tuple[tuple[str, Any], ...] = ()

    built_in: ClassVar[Mapping[str, str]] = {}
    bases: ClassVar[tuple[str, ...]] = ()
    leading: ClassVar[tuple[Any, ...]] = ()  # examples of what its caller gives by position
    supplied: ClassVar[tuple[str, ...]] = ("parent", "name")  # and what its caller gives by name

    @classmethod
    def of(cls, value: Any) -> Self:
        """From a short name, an import path, or a mapping with `_target_`."""
        if isinstance(value, cls):
            return value
        own = dict(value) if isinstance(value, Mapping) else {TARGET: value}
        if not isinstance(own.get(TARGET, ""), str):
            raise ValueError(f"it must be a name, module.Class, or a mapping with {TARGET}")
        settings = ((k, tuple(v) if isinstance(v, list) else v) for k, v in own.items())
        return cls(own.get(TARGET, ""), tuple(item for item in settings if item[0] != TARGET))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        return {"type": "function-plain", "function": {"type": "no-info", "function": cls.of}}

    @property
    def definition(self) -> Any:
        return find("A part", self.target, self.built_in)

    @property
    def fields(self) -> dict[str, inspect.Parameter]:
        """The settings that it takes."""
        own = list(fields_of(self.definition).items())[len(self.leading) :]
        return {name: field for name, field in own if name not in self.supplied}

    def accepts(self, definition: Any) -> bool:
        return isinstance(definition, type) and issubclass(definition, self.base_classes())

    @classmethod
    def base_classes(cls) -> tuple[type, ...]:
        return tuple(find("", name, {name: name}) for name in cls.bases)

    def __call__(self, *leading: Any, **supplied: Any) -> Any:
        return self.definition(*leading, **dict(self.settings), **supplied)


@dataclass(frozen=True)
class Parts(Part):
    """Any number of parts of one kind. They are its settings, each under a name."""

    target: str = ""
    kind: ClassVar[type[Part]]

    @classmethod
    def of(cls, value: Any) -> Self:
        """From a mapping, a list, or names joined by commas."""
        if isinstance(value, cls):
            return value
        if isinstance(value, Mapping) and TARGET not in value:
            named = {str(name): cls.kind.of(v) for name, v in value.items() if v is not None}
            return cls("", tuple(named.items()))
        items = value.split(",") if isinstance(value, str) else value or ()
        parts = [cls.kind.of(v) for v in (items if isinstance(items, list | tuple) else [items])]
        names = [part.target.rpartition(".")[2] for part in parts]
        named = {  # under its class's name or, where two share that, under its whole path
            name if names.count(name) == 1 else part.target.replace(".", "_"): part
            for name, part in zip(names, parts, strict=True)
        }
        if len(named) < len(parts):
            raise ValueError("it lists a name twice. List each once, or name them in a mapping")
        return cls("", tuple(named.items()))

    @property
    def fields(self) -> dict[str, inspect.Parameter]:
        return {}

    def __len__(self) -> int:
        return len(self.settings)


@functools.lru_cache(256)
def fields_of(definition: Any) -> dict[str, inspect.Parameter]:
    fields = dict(inspect.signature(definition, eval_str=True).parameters)
    for name, field in fields.items():
        if isinstance(field.annotation, str):
            fields[name] = field = field.replace(annotation=_evaluated(definition, name))
        if "jax.Array" in str(field.annotation) and isinstance(field.default, float):
            fields[name] = field.replace(annotation=Traced)  # as Optax marks what may be traced
    return {n: f for n, f in fields.items() if f.kind not in (f.VAR_POSITIONAL, f.VAR_KEYWORD)}


def _evaluated(definition: Any, name: str) -> Any:
    """Under `from __future__ import annotations`, Flax leaves a field's type as text."""
    for owner in getattr(definition, "__mro__", ()):
        if name in (hints := inspect.get_annotations(owner)):
            one = type("One", (), {"__annotations__": {name: hints[name]}})
            return get_type_hints(one, vars(sys.modules[owner.__module__]), {}, True)[name]
    return Any


def children(node: Any) -> dict[str, Any]:
    """The settings directly below a part or a section."""
    if isinstance(node, Part):
        return dict(node.settings)
    return {n: vars(node)[n] for n in node.__dataclass_fields__ if n in vars(node)}


def with_children(node: Any, changed: Mapping[str, Any]) -> Any:
    """Unlike `dataclasses.replace`, it checks no value, so that a tracer can stand for one."""
    if isinstance(node, Part):
        return type(node)(node.target, tuple({**dict(node.settings), **changed}.items()))
    vars(node := copy.copy(node)).update(changed)
    return node


def map_traced(change: Callable[[str, Any], Any], node: Any, prefix: str) -> Any:
    """Replaces each traced setting by `change(key, value)`."""
    fields, changed = node.fields if isinstance(node, Part) else fields_of(node.__class__), {}
    for name, value in children(node).items():
        if isinstance(value, Part | Settings):
            changed[name] = map_traced(change, value, f"{prefix}{name}.")
        elif value is not None and _is_traced(fields[name].annotation):
            changed[name] = change(prefix + name, value)
    return with_children(node, changed)


def _is_traced(hint: Any) -> bool:
    return hint is Traced or Traced in get_args(hint)


def written(node: Any, short: bool = True) -> Any:
    """As in a config file. With `short`, a built-in part leaves out its defaults."""
    if not isinstance(node, Part | Settings):
        return node
    own = {name: written(value, short) for name, value in children(node).items()}
    if isinstance(node, Parts):
        is_list = all(isinstance(v, str) and v.rpartition(".")[2] == n for n, v in own.items())
        return list(own.values()) if short and is_list else own
    if not isinstance(node, Part):
        return own
    if short and own and node.target in node.built_in:
        own = {name: value for name, value in own.items() if value != node.fields[name].default}
    return {TARGET: node.target, **own} if own else node.target


def flat(node: Any, prefix: str = "") -> dict[str, Any]:
    """Every setting under its dotted key. A part's own key holds its name."""
    settings: dict[str, Any] = {}
    for name, value in children(node).items():
        if isinstance(value, Parts):
            settings[prefix + name] = [part.target for _, part in value.settings]
        elif not isinstance(value, Settings):
            settings[prefix + name] = value.target if isinstance(value, Part) else value
        if isinstance(value, Part | Settings):
            settings |= flat(value, f"{prefix}{name}.")
    return settings
