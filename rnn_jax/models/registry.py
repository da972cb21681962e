"""Builds a model from its config, with built-in parts or a researcher's own."""

import importlib
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from rnn_jax.config import (
    AttendingConfig,
    AttentionConfig,
    NetworkConfig,
    PeriodicConfig,
    TreesConfig,
    Trial,
    listed,
)
from rnn_jax.data.windows import Shape
from rnn_jax.errors import InputError, choices, require
from rnn_jax.models.baselines import Baseline, Ridge, SeasonalNaive
from rnn_jax.models.cells import ElmanCell, GatedCell, GRUCell, LSTMCell
from rnn_jax.models.layers import CellClass
from rnn_jax.models.periodic import PeriodicForecaster
from rnn_jax.models.reweighting import MuDecay, MuThirds, Reweighting, Tau
from rnn_jax.models.seq2seq import AttentionForecaster
from rnn_jax.models.stacked import StackedForecaster
from rnn_jax.models.trees import BoostedTrees, RandomForest

CELLS = {"rnn": ElmanCell, "lstm": LSTMCell, "gru": GRUCell}
REWEIGHTINGS = {"tau": Tau, "mu_decay": MuDecay, "mu_thirds": MuThirds}


def find_cell(config: NetworkConfig) -> CellClass:
    return _find("model.cell", config.cell, CELLS, (GatedCell, nn.RNNCellBase))


def build_network(config: NetworkConfig, shape: Shape, cell: CellClass | None = None) -> nn.Module:
    """`cell` stands in for the config's."""
    if cell is None and issubclass(cell := find_cell(config), GatedCell):
        cell.check()
    shared: dict[str, Any] = {
        "shape": shape,
        "cell": cell,
        "widths": config.widths,
        "unroll": config.unroll,
        "heads": 1 + len(config.quantiles or ()),  # the point forecast, then the quantiles
    }
    if not isinstance(config, AttendingConfig):
        return StackedForecaster(**shared)
    built_in = {**REWEIGHTINGS, "mu": MuDecay if shape.pad else MuThirds}
    reweightings = {
        short: _find("model.reweight", name, built_in, (Reweighting,))
        for short, name in _by_short_name(listed(config.reweight)).items()
    }
    shared |= {
        "attend": config.attend,
        "reweightings": tuple(reweightings.items()),
        "combine": config.combine,
    }
    if isinstance(config, PeriodicConfig):
        member = {"segments": config.segments, "linear": config.linear, "direct": config.direct}
        member |= shared
        return PeriodicForecaster(tuple(member.items()), config.members, config.level, config.dates)
    assert isinstance(config, AttentionConfig)
    return AttentionForecaster(**shared, positions=config.positions)


def build_baseline(trial: Trial) -> Baseline:
    """Equal baselines give equal results, so a sweep fits each only once."""
    model = trial.model
    if isinstance(model, TreesConfig):
        kind = RandomForest if model.family == "random_forest" else BoostedTrees
        return kind(model.trees, trial.seed)
    if model.family == "ridge":
        return Ridge()
    return SeasonalNaive(1 if model.family == "naive" else trial.data.period or 1)


def _by_short_name(names: tuple[str, ...]) -> dict[str, str]:
    """Each under its class's name or, where two share that, under its whole path."""
    classes = [name.rpartition(".")[2] for name in names]
    named = {
        own if classes.count(own) == 1 else name.replace(".", "_"): name
        for own, name in zip(classes, names, strict=True)
    }
    require(len(named) == len(names), "model.reweight lists a name twice. List each once.")
    return named


def _find(key: str, name: str, built_in: Mapping[str, type], bases: tuple[type, ...]) -> Any:
    """A built-in class by its short name, or any other by `module.Class`."""
    if name in built_in:
        return built_in[name]
    module, _, attribute = name.rpartition(".")
    require(
        module, f"{key}: '{name}' is neither built in nor module.Class. {choices(name, built_in)}"
    )
    try:
        found = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(
            f"{key}: {name} cannot be imported ({type(error).__name__}: {error}). "
            f"Put a working {module}.py in the folder given by --config-dir."
        ) from error
    require(
        isinstance(found, type) and issubclass(found, bases),
        f"{key}: {name} must be a subclass of {' or '.join(b.__name__ for b in bases)}.",
    )
    return found
