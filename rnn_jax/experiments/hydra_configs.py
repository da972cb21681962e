"""What we offer Hydra to compose from, and its errors in our own terms."""

import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import hydra
import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rnn_jax.config.lookup import allow_extensions
from rnn_jax.config.parse import parse
from rnn_jax.config.part import written
from rnn_jax.config.run import RunConfig
from rnn_jax.config.settings import keys_of
from rnn_jax.config.trial import DataConfig, TrainConfig, Trial
from rnn_jax.errors import InputError, choices
from rnn_jax.resources import bundled
from rnn_jax.store.files import YAML_LOADER


def register_configs(user_folder: Path | None = None) -> None:
    """Offers the dataclasses' defaults, the files in sweeps/, and a user's extensions to Hydra."""
    store = ConfigStore.instance()
    defaults = {"data": written(DataConfig()), "train": written(TrainConfig()), "seed": 0}
    store.store("default_settings", {**defaults, **written(RunConfig())}, package="_global_")
    folders = [bundled("sweeps"), *([user_folder / "sweeps"] if user_folder else [])]
    for path in (path for folder in folders for path in folder.glob("*.yaml")):
        try:
            content = yaml.load(path.read_bytes(), YAML_LOADER)
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML. Correct it: {error}") from error
        store.store(path.stem, content or {}, group="sweep", package="_global_")
    if user_folder:
        allow_extensions(user_folder)


def offer_model_classes(overrides: Iterable[str]) -> None:
    """Makes `model=module.Class` a choice of the config group."""
    for text in overrides:
        if text.startswith("model="):
            for name in re.findall(r"[\w.]+\.[A-Z_]\w*", text):
                ConfigStore.instance().store(name, {"family": name}, group="model")


@functools.cache
def bundled_loader() -> ConfigLoader:
    """Hydra keeps its loader in a global, which may be that of the user's own app."""
    app, base = GlobalHydra.instance(), VersionBase.instance()
    users, job = (app.hydra, base.version_base), JobRuntime().conf.get("name") or "rnn_jax"
    try:
        app.clear()
        hydra.initialize_config_dir(str(bundled("conf")), job, version_base="1.3")
        return app.config_loader()
    finally:
        app.hydra, base.version_base = users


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
            raise no_such_setting(found[1]) from error
        detail = " ".join(str(error).split()) if isinstance(error, yaml.YAMLError) else ""
        raise InputError(f"{detail or _first_line(error)}. Correct the setting.") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().replace(":\n", ": ").partition("\n")[0].rstrip(".")


def no_such_setting(key: str) -> InputError:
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
