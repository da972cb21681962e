"""Finds a class by its import path, and names the classes that Python code passes."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from rnn_jax.errors import InputError, choices, describe_error, require

_passed: dict[str, Any] = {}  # those that no import would find, such as a function's local classes
_trusted_folders: list[Path] = []
_stored_trial: ContextVar[str | None] = ContextVar("stored_trial", default=None)


def allow_extensions(folder: Path) -> None:
    """Makes the Python files in a user's config folder importable."""
    require(folder.is_dir(), f"--config-dir: there is no folder '{folder}'. Check the path.")
    _trusted_folders.append(folder.absolute())
    if str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))


@contextmanager
def untrusted(trial: str) -> Iterator[None]:
    """A stored config may name only modules that the user has loaded, or whose folder they gave."""
    token = _stored_trial.set(trial)
    try:
        yield
    finally:
        _stored_trial.reset(token)


def find(key: str, name: str, built_in: Mapping[str, str] = {}) -> Any:
    """What `name` stands for as the value of `key`: a built-in one, or `module.Class`."""
    if name in _passed:
        return _passed[name]
    module, _, attribute = built_in.get(name, name).rpartition(".")
    if not module:
        raise InputError(
            f"{key}: '{name}' is neither built in nor module.Class. {choices(name, built_in)}"
        )
    if (trial := _stored_trial.get()) and name not in built_in and module not in sys.modules:
        paths = [folder.joinpath(*module.split(".")) for folder in _trusted_folders]
        require(
            any(path.with_suffix(".py").is_file() or path.is_dir() for path in paths),
            f"Trial {trial} uses code from the module {module}. If you trust it, give "
            "--config-dir with its folder (in Python, import it first).",
        )
    require(
        module != "__main__" or hasattr(sys.modules[module], attribute),
        f"{key}: {name} was defined in a script or a notebook. Define it again before this call.",
    )
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(
            f"{key}: {name} cannot be imported ({describe_error(error)}). "
            f"Put a working {module}.py in the folder given by --config-dir."
        ) from error


def name_of(definition: Any) -> str:
    """A name under which `find` gives this class or function."""
    own, module = getattr(definition, "__name__", None), definition.__module__
    require(own, f"{definition!r} has no name to store. Pass a class, or a mapping with _target_.")
    for end in range(1, module.count(".") + 2):  # optax.lamb, not optax._src.alias.lamb
        package = ".".join(module.split(".")[:end])
        if own and vars(sys.modules.get(package, object)).get(own) is definition:
            _passed.pop(f"{package}.{own}", None)
            return f"{package}.{own}"
    name = f"{module}.{definition.__qualname__.replace('<locals>.', '')}"
    _passed[name] = definition
    return name
