"""Digests of the code and libraries behind a trial, apart from a network's traced program."""

import ast
import functools
import hashlib
import importlib.metadata
from pathlib import Path

import rnn_jax

NETWORK = "the network's computation"  # the key of `Trace.digest`

_PACKAGE = Path(rnn_jax.__file__).parent
_EVERY_MODEL = [f"data/{file.stem}" for file in sorted(_PACKAGE.glob("data/[a-z]*.py"))]
_EVERY_MODEL += ["evaluation/metrics", "evaluation/log_mean"]
_NETWORKS = ["evaluation/ensemble", "evaluation/intervals"]
_NETWORKS += ["training/cohort", "training/member", "training/step"]
_TREES = ["models/baselines", "models/trees"]
_BASELINES = {
    "naive": (["models/baselines"], []),
    "seasonal_naive": (["models/baselines"], []),
    "ridge": (["models/baselines"], []),
    "random_forest": (_TREES, ["scikit-learn"]),
    "boosted_trees": (_TREES, ["lightgbm"]),
}


def host_code(family: str) -> dict[str, str]:
    """What runs outside JAX for this family of models, by file or library."""
    modules, libraries = _BASELINES.get(family, (_NETWORKS, ["jax", "jaxlib"]))
    files = [f"rnn_jax/{module}.py" for module in _EVERY_MODEL + modules]
    return {file: _own_digest(file) for file in files} | {
        library: _version(library) for library in ["numpy", *libraries]
    }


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
