"""From Hydra overrides to trials, composing once for each choice of config groups."""

import copy
import functools
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import OmegaConf

from rnn_jax.config.kinds import MODELS, PARTNER
from rnn_jax.config.parse import UnknownSetting, model_class, parse_trial, resolved
from rnn_jax.config.part import TARGET, Part, fields_of, written
from rnn_jax.config.run import RunConfig
from rnn_jax.config.settings import keys_of
from rnn_jax.config.trial import TrainConfig, Trial
from rnn_jax.errors import InputError, once, require
from rnn_jax.experiments.hydra_configs import (
    bundled_loader,
    explained_errors,
    no_such_setting,
    offer_model_classes,
    register_configs,
)
from rnn_jax.experiments.overrides import is_of_parts, setting_key
from rnn_jax.experiments.partner import Partner
from rnn_jax.models.base import Baseline
from rnn_jax.store.files import flatten

log = logging.getLogger(__name__)

# Baselines skip these, even where no network is in the sweep.
_OF_NETWORKS = {"model.hidden", "model.depth", "model.dropout", "model.quantiles"}
_OF_ANY_MODEL = {"seed", "sweep", "model.quantiles"}


class Composed(NamedTuple):
    trial: Trial
    typed: dict[str, Any]  # the overrides that apply to this trial, by key

    def choices(self, swept: Collection[str]) -> dict[str, Any]:
        for key in swept:
            require(
                key.partition(".")[0] not in keys_of(RunConfig),
                f"{key} holds for a whole sweep, so it cannot be swept. Give it one value.",
            )
        return {key: self.typed[key] for key in swept if key in self.typed}


class Composer:
    """Every interface gets its trials here. Outside a Hydra app, it reads the bundled configs."""

    def __init__(
        self,
        loader: ConfigLoader | None = None,
        config_name: str = "config",
        hydra_overrides: Sequence[str] = (),
    ) -> None:
        if loader is None:
            register_configs()
        own = loader or bundled_loader()
        self._parse = functools.cache(OverridesParser.create(own).parse_override)
        self._is_group = functools.cache(lambda key: bool(own.get_group_options(key)))  # slow
        self._compose = lambda groups: own.load_configuration(
            config_name, [*hydra_overrides, *groups], RunMode.RUN
        )
        self._is_bundled = config_name == "config"
        self._bases: dict[tuple[str, ...], dict[str, Any]] = {}
        self._known: set[str] = set()  # keys that some trial has
        self._say = once(log.info)

    @explained_errors()
    def trials(self, jobs: Sequence[Sequence[str]], sees_all: bool = True) -> list[Composed]:
        """A model or part that lacks a setting skips it, if another one in the sweep has it."""
        composed = self.expect(jobs)
        for (trial, _), lacking in composed:
            for key, error in lacking.items():
                is_skipped = key in _OF_NETWORKS and isinstance(trial.model, Baseline)
                is_known = is_skipped or key in self._known
                if not is_known and (sees_all or not _may_be_another_models(key)):
                    raise error
                owner = f"model={trial.model.name}" if error.key.count(".") == 1 else "every trial"
                self._say(f"{key} does not apply to {owner}.")
        trials = [own for own, _ in composed]
        if sees_all:
            self._check_ablations(trials, jobs)
        return trials

    @explained_errors()
    def expect(
        self, jobs: Sequence[Sequence[str]]
    ) -> list[tuple[Composed, dict[str, UnknownSetting]]]:
        """Each trial with the keys that it lacks. A search shows its choices here beforehand."""
        offer_model_classes({text for job in jobs for text in job})
        composed = [self._leniently(list(map(self._parse, job))) for job in jobs]
        self._known.update(*(typed for (_, typed), _ in composed))
        return composed

    def partners(self, jobs: Sequence[Sequence[str]]) -> list[Partner]:
        return [functools.partial(self._partner, job) for job in jobs]

    @explained_errors()
    def _partner(self, job: Sequence[str]) -> Trial | None:
        """One who names a model, or sets anything of a network's, means that one alone."""
        overrides = list(map(self._parse, job))
        keys = self._leniently(overrides)[0].typed.keys() - _OF_ANY_MODEL
        if not self._is_bundled or any(key.partition(".")[0] != "data" for key in keys):
            return None
        return self._leniently([*overrides, self._parse(f"model={PARTNER}")])[0].trial

    def _check_ablations(self, trials: list[Composed], jobs: Sequence[Sequence[str]]) -> None:
        """Refuses `+without=` if it takes nothing away from any trial."""
        idle: dict[str, list[bool]] = defaultdict(list)
        for (trial, typed), job in zip(trials, jobs, strict=True):
            if (part := typed.get("without", "nothing")) != "nothing":
                others = [self._parse(text) for text in job if setting_key(text) != "without"]
                whole = self._leniently(others)[0].trial
                idle[part].append(whole.with_model_defaults() == trial.with_model_defaults())
                if idle[part][-1]:
                    self._say(f"model={trial.model.name} has no {part} to do without.")
        for part, is_idle in idle.items():
            require(
                not all(is_idle),
                f"+without={part} would change nothing: no trial has that part. "
                "Choose a model that has it, and do not set it again with another key.",
            )

    def _base(self, overrides: list[Override]) -> dict[str, Any]:
        groups = tuple(str(o.input_line) for o in overrides if self._is_structural(o))
        if groups not in self._bases:
            base: Any = OmegaConf.to_container(self._compose(list(groups)))
            chosen = base.pop("hydra")["runtime"]["choices"]
            for group in ("data", "model"):
                if chosen.get(group):
                    base[group]["name"] = chosen[group]
            self._bases[groups] = {k: v for k, v in base.items() if k not in keys_of(RunConfig)}
        return self._bases[groups]

    def _is_structural(self, override: Override) -> bool:
        key = override.key_or_group
        is_setting = "." in key or override.is_force_add() or isinstance(override.value(), dict)
        return override.is_delete() or (
            not is_setting and (key in ("data", "model") or self._is_group(key))
        )

    def _leniently(self, overrides: list[Override]) -> tuple[Composed, dict[str, UnknownSetting]]:
        base, lacking = self._base(overrides), dict[str, UnknownSetting]()
        typed = {setting_key(o): o.value() for o in overrides if not o.is_delete()}
        of_the_run = {"hydra", *keys_of(RunConfig)}
        typed = {k: v for k, v in typed.items() if k.partition(".")[0] not in of_the_run}
        groups = {setting_key(override) for override in overrides if self._is_structural(override)}
        while True:
            try:
                values = {key: value for key, value in typed.items() if key not in groups}
                return Composed(_trial(base, values), typed), lacking
            except UnknownSetting as error:
                keys = [key for key in typed if f"{key}.".startswith(f"{error.key}.")]
                if not (keys and error.key.startswith(("model.", "train.optimizer."))):
                    raise
                for key in keys:
                    lacking[key] = error
                    del typed[key]


def _may_be_another_models(key: str) -> bool:
    """For a job that is all that its process sees of the sweep."""
    models = (model_class({"family": family}) for family in MODELS)
    return key.count(".") > 1 or any(key.removeprefix("model.") in keys_of(m) for m in models)


def _trial(base: dict[str, Any], values: dict[str, Any]) -> Trial:
    settings = copy.deepcopy(base)
    inside_parts = [key for key in values if is_of_parts(key) and key.count(".") > 1]
    for key in sorted(values, key=lambda key: key.count(".")):
        if key in inside_parts:
            _as_mapping(settings, *key.split(".")[:2])
            _check_removal(settings, key, values[key])
        assign(settings, key, values[key])
    if any("${" in str(value) for value in flatten(settings).values()):
        settings = OmegaConf.to_container(OmegaConf.create(settings), resolve=True)  # type: ignore[assignment]
    for key in settings.keys() - {*keys_of(Trial)}:
        raise no_such_setting(key)
    trial = parse_trial(settings)
    return resolved(trial) if inside_parts else trial  # resolving imports JAX


def _check_removal(settings: dict[str, Any], key: str, value: Any) -> None:
    """null takes one of several parts away, so there must be one of that name."""
    section, name, own, *deeper = key.split(".")
    parts = settings.get(section, {}).get(name)
    is_removal = value is None and not deeper and isinstance(parts, dict) and TARGET not in parts
    if is_removal and own not in parts:
        raise UnknownSetting(key, parts, "" if parts else f"{section}.{name} is empty.")


def _as_mapping(settings: dict[str, Any], section: str, name: str) -> None:
    """Writes a part that is a default, a name or a list in the form that can take settings."""
    own = settings.get(section) or {}
    kind: Any = model_class(own) if section == "model" else TrainConfig
    field = fields_of(kind).get(name)
    if field and isinstance(field.default, Part):
        try:
            own[name] = written(field.default.of(own.get(name, field.default)), short=False)
        except ValueError as error:
            raise InputError(f"{section}.{name} cannot be '{own[name]}': {error}.") from error


def assign(settings: dict[str, Any], key: str, value: Any) -> None:
    """A mapping is merged into a section, but replaces a part."""
    *sections, name = key.split(".")
    for depth, section in enumerate(sections):
        if not isinstance(own := settings.get(section), dict):
            is_named = depth and is_of_parts(key) and isinstance(own, str)
            settings[section] = {TARGET: own} if is_named else {}
        settings = settings[section]
    if isinstance(own := settings.get(name), dict) and own.get(TARGET) == value is not None:
        return  # naming the part that is there keeps its settings
    merges = (
        isinstance(value, dict) and isinstance(settings.get(name), dict) and not is_of_parts(key)
    )
    settings[name] = settings[name] | value if merges else copy.deepcopy(value)
