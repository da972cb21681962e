"""From Hydra overrides to trials, composing once for each choice of config groups."""

import copy
import functools
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rnn_jax.config import DataConfig, TrainConfig, Trial
from rnn_jax.errors import InputError, choices, require
from rnn_jax.resources import bundled
from rnn_jax.run_config import RunConfig
from rnn_jax.settings import keys_of, model_class, parse, parse_trial
from rnn_jax.store.files import YAML_LOADER, flatten

log = logging.getLogger(__name__)

_ANY_MODEL = {"hidden", "depth", "dropout", "quantiles"}  # accepted, if unused, by every model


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


def register_configs(user_folder: Path | None = None) -> None:
    """Offers the dataclasses' defaults, the files in sweeps/, and a user's extensions to Hydra."""
    store = ConfigStore.instance()
    defaults = {"data": asdict(DataConfig()), "train": asdict(TrainConfig()), "seed": 0}
    store.store("default_settings", {**defaults, **asdict(RunConfig())}, package="_global_")
    folders = [bundled("sweeps"), *([user_folder / "sweeps"] if user_folder else [])]
    for path in (path for folder in folders for path in folder.glob("*.yaml")):
        try:
            content = yaml.load(path.read_bytes(), YAML_LOADER)
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML. Correct it: {error}") from error
        store.store(path.stem, content or {}, group="sweep", package="_global_")
    if user_folder:
        allow_extensions(user_folder)


def allow_extensions(folder: Path) -> None:
    """Makes the Python files in a user's config folder importable."""
    require(folder.is_dir(), f"--config-dir: there is no folder '{folder}'. Check the path.")
    if str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))


def compose_trials(jobs: Sequence[Sequence[str]]) -> list["Composed"]:
    """Composes outside a Hydra app, leaving Hydra's global state alone."""
    register_configs()
    loader = ConfigLoaderImpl(create_config_search_path(str(bundled("conf"))))
    with explained_errors():
        return Composer(loader, "config").trials(jobs)


@contextmanager
def explained_errors() -> Iterator[None]:
    """Turns Hydra's and OmegaConf's errors into one message in our own terms."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise InputError(f"{_first_line(error)}. Check the name and --config-dir.") from error
        raise InputError(f"There is no {group}={name}. {choices(name, error.options)}") from error
    except OverrideParseException as error:
        raise InputError(
            f"'{error.override.lstrip('+')}' cannot be read. Write key=value, with lists as "
            "[a,b], and put quotes around any argument with spaces or brackets."
        ) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if found := re.match(r"Could not override '([^']*)'", str(error)):
            raise _no_such_setting(found[1]) from error
        detail = " ".join(str(error).split()) if isinstance(error, yaml.YAMLError) else ""
        raise InputError(f"{detail or _first_line(error)}. Correct the setting.") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().replace(":\n", ": ").partition("\n")[0].rstrip(".")


def _no_such_setting(key: str) -> InputError:
    valid = [*keys_of(Trial), *keys_of(RunConfig), "sweep"]
    return InputError(f"There is no setting {key}. {choices(key.partition('.')[0], valid)}")


def run_config(config: DictConfig) -> RunConfig:
    settings = {}
    for key in keys_of(RunConfig):
        if key in config:
            value = config[key]
            is_section = OmegaConf.is_config(value)
            settings[key] = OmegaConf.to_container(value, resolve=True) if is_section else value
    return parse(RunConfig, settings)


class Composer:
    def __init__(
        self, loader: ConfigLoader, config_name: str, hydra_overrides: Sequence[str] = ()
    ) -> None:
        self._parse = functools.cache(OverridesParser.create(loader).parse_override)
        self._is_group = functools.cache(loader.repository.group_exists)  # type: ignore[attr-defined]
        self._compose = lambda groups: loader.load_configuration(
            config_name, [*hydra_overrides, *groups], RunMode.RUN
        )
        self._bases: dict[tuple[str, ...], dict[str, Any]] = {}
        self._said: set[str] = set()

    def trials(self, jobs: Sequence[Sequence[str]]) -> list[Composed]:
        """A model that lacks a setting skips it, if another model in the sweep has it."""
        parsed = [[self._parse(text) for text in job] for job in jobs]
        bases = [self._base(overrides) for overrides in parsed]
        models = {
            model_class(base["model"]) for base in bases if isinstance(base.get("model"), dict)
        }
        elsewhere = _ANY_MODEL.union(*map(keys_of, models))
        trials = [self._trial(*pair, elsewhere) for pair in zip(bases, parsed, strict=True)]
        self._check_ablations(trials, parsed, elsewhere)
        return trials

    def _check_ablations(
        self, trials: list[Composed], parsed: list[list[Override]], elsewhere: set[str]
    ) -> None:
        """Refuses `+without=` if it takes nothing away from any trial."""
        idle: dict[str, list[bool]] = defaultdict(list)
        for (trial, typed), overrides in zip(trials, parsed, strict=True):
            if (part := typed.get("without", "nothing")) != "nothing":
                others = [override for override in overrides if override.key_or_group != "without"]
                whole = self._trial(self._base(others), others, elsewhere).trial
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
            config = self._compose(list(groups))
            base: Any = OmegaConf.to_container(config)
            chosen = base.pop("hydra")["runtime"]["choices"]
            for group in ("data", "model"):
                if chosen.get(group):
                    base[group]["name"] = chosen[group]
            self._bases[groups] = {k: v for k, v in base.items() if k not in keys_of(RunConfig)}
        return self._bases[groups]

    def _is_structural(self, override: Override) -> bool:
        return override.is_delete() or (
            self._is_group(override.key_or_group) and not isinstance(override.value(), dict)
        )

    def _trial(
        self, base: dict[str, Any], overrides: list[Override], elsewhere: set[str]
    ) -> Composed:
        settings, typed = copy.deepcopy(base), {}
        for override in overrides:
            key = override.key_or_group
            section, _, name = key.partition(".")
            if override.is_delete() or section in ("hydra", *keys_of(RunConfig)):
                continue
            if section == "model" and name in elsewhere - set(keys_of(model_class(base["model"]))):
                self._say(f"{key} does not apply to model={base['model']['name']}.")
                continue
            typed[key] = override.value()
            if not self._is_structural(override):
                assign(settings, key, typed[key])
        if any("${" in str(value) for value in flatten(settings).values()):
            settings = OmegaConf.to_container(OmegaConf.create(settings), resolve=True)  # type: ignore[assignment]
        for key in settings.keys() - {*keys_of(Trial)}:
            raise _no_such_setting(key)
        return Composed(parse_trial(settings), typed)

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.info("%s", message)


def assign(settings: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(settings.get(section), dict):
            settings[section] = {}
        settings = settings[section]
    both_sections = isinstance(value, dict) and isinstance(settings.get(name), dict)
    settings[name] = settings[name] | value if both_sections else value
