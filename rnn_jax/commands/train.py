"""`rnn-jax train`: hands the command line to Hydra. A single run is a sweep of one trial."""

import argparse
import logging
import os
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from rnn_jax.errors import TrialsFailed, require
from rnn_jax.resources import bundled
from rnn_jax.runtime import tune_jax
from rnn_jax.settings import MODEL_CLASSES, keys_of, model_class, parse_trial
from rnn_jax.sweeping.compose import explained_errors, register_configs, run_config
from rnn_jax.sweeping.overrides import to_hydra, typed_keys

log = logging.getLogger(__name__)

_PLUMBING = {
    "hydra/launcher": "population",
    "hydra/sweeper": "population",
    "hydra/hydra_logging": "none",
    "hydra/job_logging": "none",
}


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("rnn-jax train", add_help=False, allow_abbrev=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("-cp", "--config-path", type=Path, default=bundled("conf"))
    parser.add_argument("-cn", "--config-name", default="config")
    parser.add_argument("--dry-run", action="store_true")
    for shows in (("-c", "--cfg"), ("-i", "--info"), ("-p", "--package")):
        parser.add_argument(*shows, nargs="?", const="all")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_intermixed_args(arguments)

    flags = [
        f"--{k}={getattr(options, k)}" for k in ("cfg", "info", "package") if getattr(options, k)
    ]
    flags = [*flags, *["--resolve"] * options.resolve] if flags else ["--multirun"]
    flags += [
        f"--config-path={options.config_path.absolute()}",
        f"--config-name={options.config_name}",
    ]
    if options.config_dir:
        options.config_dir = options.config_dir.absolute()
        flags.append(f"--config-dir={options.config_dir}")
    typed = {text.partition("=")[0] for text in options.overrides}
    overrides = [f"{key}={value}" for key, value in _PLUMBING.items() if key not in typed]
    overrides += [to_hydra(text, options.multirun) for text in options.overrides]
    overrides += ["++dry_run=true"] * options.dry_run

    tune_jax()
    with explained_errors():
        for override in OverridesParser.create().parse_overrides(overrides):
            require(
                options.multirun or not override.is_sweep_override(),
                f"{override.key_or_group} has several values. Add -m to sweep over them.",
            )
        register_configs(options.config_dir)
        with (
            mock.patch.object(sys, "argv", ["rnn-jax", *flags, *overrides]),
            mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # raise, so that we can explain
        ):
            hydra.main(config_path=None, version_base="1.3")(run_job)()


def run_job(config: DictConfig) -> float | None:
    """One job under another Hydra launcher, such as joblib: a run folder of its own."""
    from rnn_jax.sweeping.session import Session
    from rnn_jax.sweeping.unused import Typed

    settings, job = run_config(config), HydraConfig.get()
    out = Path(settings.out, str(job.job.num)) if settings.out else job.runtime.output_dir
    trial = OmegaConf.to_container(config, resolve=True)
    assert isinstance(trial, dict)
    for group in ("data", "model"):
        trial[group]["name"] = job.runtime.choices.get(group) or trial[group]["name"]
    others = {key for kind in MODEL_CLASSES.values() for key in keys_of(kind)}
    for key in others.intersection(trial["model"]) - set(keys_of(model_class(trial["model"]))):
        log.info("model.%s does not apply to model=%s.", key, trial["model"]["name"])
        del trial["model"][key]
    # Paths count from where the command was typed, even with hydra.job.chdir.
    typed = Typed(typed_keys(job.overrides.task), sees_all_trials=False)
    with chdir(job.runtime.cwd), Session(replace(settings, out=str(out)), typed=typed) as session:
        (record,) = session.run([parse_trial(trial)], [{}])  # type: ignore[arg-type]
    TrialsFailed.raise_for([record.status])
    return record.metrics["valid_mse"]
