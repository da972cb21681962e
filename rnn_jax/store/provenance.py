"""Digests of the code and libraries behind a trial, apart from a network's traced program."""

import ast
import dis
import functools
import hashlib
import importlib.metadata
import inspect
import re
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

import rnn_jax
from rnn_jax.config.trial import Trial
from rnn_jax.errors import is_users_file
from rnn_jax.models.base import Network
from rnn_jax.models.blend import Blend

NETWORK = "the network's computation"  # the key of `Trace.digest`

_ADDRESS = re.compile(r" at 0x\w+")
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PACKAGE = Path(rnn_jax.__file__).parent
_EVERY_MODEL = [f"data/{file.stem}" for file in sorted(_PACKAGE.glob("data/[a-z]*.py"))]
_EVERY_MODEL += [
    "evaluation/metrics",
    "evaluation/log_mean",
    "evaluation/totals",
    "evaluation/finishing",
]
_NETWORKS = ["evaluation/ensemble", "evaluation/intervals", "evaluation/widening"]
_NETWORKS += ["training/compile_key", "training/forward"]
_NETWORKS += ["training/scoring", "training/trial_batch", "training/trial_state"]
_NETWORKS += ["training/best", "training/device_validation", "training/epoch", "training/shuffle"]
_BLENDS = ["evaluation/blending", "evaluation/ensemble"]

_first_seen: dict[int, tuple[Any, Any]] = {}


def host_code(trial: Trial) -> dict[str, str]:
    """What runs outside JAX for this trial, by file, class or library."""
    modules = _EVERY_MODEL + (_NETWORKS if isinstance(trial.model, Network) else [])
    modules += _BLENDS if isinstance(trial.model, Blend) else []
    modules += [
        kind.__module__.removeprefix("rnn_jax.").replace(".", "/")
        for kind in _host_classes(trial)
        if kind.__module__.startswith("rnn_jax.models.")
    ]
    code = {file: _own_digest(file) for file in (f"rnn_jax/{module}.py" for module in modules)}
    code |= {library: _version(library) for library in ["numpy", *trial.model.libraries]}
    users = users_code(trial)
    return code | users | ({"Python": _PYTHON} if users else {})


def users_code(trial: Trial) -> dict[str, str]:
    """The user's classes that run outside JAX. Bytecode compares only within one Python."""
    return {
        f"{kind.__module__}.{kind.__name__} (Python {_PYTHON})": hashlib.sha256(
            _described(kind, kind.__module__.partition(".")[0], set()).encode()
        ).hexdigest()[:12]
        for kind in _host_classes(trial)
        if kind.__module__.partition(".")[0] not in ("rnn_jax", "builtins")
    }


def _host_classes(trial: Trial) -> list[type]:
    model, features = trial.model, trial.model.features(trial.data)
    kinds = [model.head.definition if isinstance(model, Network) else type(model), type(features)]
    return [base for kind in kinds for base in kind.__mro__]


def _described(value: Any, package: str, seen: set[Any]) -> str:
    """What it computes, with the helpers and constants that it names, but not libraries' code."""

    def described(*values: Any) -> str:
        return ",".join(_described(one, package, seen) for one in values)

    def is_own(module: Any) -> bool:
        file = getattr(module, "__file__", None)  # a notebook has none
        name = getattr(module, "__name__", "").partition(".")[0]
        return name == package or (is_users_file(file) if file else name == "__main__")

    value = inspect.unwrap(value.fget if isinstance(value, property) else value)  # type: ignore[arg-type]
    if isinstance(value, CodeType):
        steps = dis.get_instructions(value)
        return described(
            *((s.opname, s.arg if s.opcode in dis.haslocal else s.argval) for s in steps)
        )
    if isinstance(value, type | FunctionType):
        if value in seen or not is_own(sys.modules.get(value.__module__)):
            return value.__name__
        seen.add(value)
        if isinstance(value, type):
            own = [v for k, v in sorted(vars(value).items()) if k[:2] != "__" or k == "__call__"]
            return described(*value.__bases__, *own)
        names = _names_in(value.__code__)
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        for module in [one for one in used if isinstance(one, ModuleType) and is_own(one)]:
            used += [vars(module)[name] for name in names if name in vars(module)]
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return described(value.__code__, value.__defaults__, value.__kwdefaults__, *closure, *used)
    if hasattr(value, "__dict__") and is_own(sys.modules.get(type(value).__module__)):
        if id(value) in seen:
            return ""
        seen.add(id(value))
        return described(type(value), vars(value))
    if isinstance(value, tuple):
        return f"({described(*value)})"
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, list | dict):  # as it first was, since a fit may fill a cache
        items = _first_seen.setdefault(id(value), (value, value.copy()))[1]
        return described(tuple(items.items() if isinstance(items, dict) else items))
    if isinstance(value, set | frozenset):
        return str(sorted(map(described, value)))
    return value.tobytes().hex() if isinstance(value, np.ndarray) else _ADDRESS.sub("", repr(value))


def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]


def source_digest(source: bytes) -> str:
    """Comments, docstrings and layout do not count."""
    tree = ast.parse(source)
    scopes: list[ast.Module | ast.ClassDef | ast.FunctionDef] = [tree]
    for scope in scopes:
        scope.body = scope.body[ast.get_docstring(scope, clean=False) is not None :]
        scopes += [n for n in scope.body if isinstance(n, ast.ClassDef | ast.FunctionDef)]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()[:12]


@functools.cache
def _own_digest(file: str) -> str:
    return source_digest((_PACKAGE.parent / file).read_bytes())


@functools.cache
def _version(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:  # the trial fails, and says so
        return "not installed"
