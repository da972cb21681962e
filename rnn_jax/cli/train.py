"""`rnn-jax train`: hands the command line to Hydra. A single run is a sweep of one trial."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import env_override
from omegaconf import DictConfig

from rnn_jax.compiler import keep_off_accelerators, tune_jax
from rnn_jax.errors import TrialsFailed, require
from rnn_jax.experiments.compose import Composer
from rnn_jax.experiments.hydra_configs import (
    explained_errors,
    offer_model_classes,
    register_configs,
    run_config,
)
from rnn_jax.experiments.overrides import setting_key, to_hydra, typed_keys
from rnn_jax.resources import bundled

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
    only_shows = bool(flags)
    flags += ["--multirun"] if not only_shows else ["--resolve"] if options.resolve else []
    flags += [
        f"--config-path={options.config_path.absolute()}",
        f"--config-name={options.config_name}",
    ]
    if options.config_dir:
        options.config_dir = options.config_dir.absolute()
        flags.append(f"--config-dir={options.config_dir}")
    typed = {text.partition("=")[0] for text in options.overrides}
    overrides = [f"{key}={value}" for key, value in _PLUMBING.items() if key not in typed]
    overrides += [to_hydra(text, options.multirun, not only_shows) for text in options.overrides]
    overrides += ["++dry_run=true"] if options.dry_run else []

    tune_jax()
    with explained_errors():
        for override in OverridesParser.create().parse_overrides(overrides):
            require(
                options.multirun or not override.is_sweep_override(),
                f"{setting_key(override)} has several values. Add -m to sweep over them.",
            )
        register_configs(options.config_dir)
        offer_model_classes(overrides)
        given, sys.argv = sys.argv, ["rnn-jax", *flags, *overrides]  # where Hydra reads them
        try:
            # Hydra's errors are raised, so that we can explain them.
            with env_override({"HYDRA_FULL_ERROR": "1"}), _help_unchecked():
                hydra.main(config_path=None, version_base="1.3")(run_job)()
        finally:
            sys.argv = given


@contextmanager
def _help_unchecked() -> Iterator[None]:
    """Hydra 1.3 gives argparse a help text that is no string, which Python 3.14 refuses."""
    parser: Any = argparse.ArgumentParser
    parser._check_help = lambda *_: None  # hides the one that it inherits
    try:
        yield
    finally:
        del parser._check_help


def run_job(config: DictConfig) -> float | None:
    """One job under another Hydra launcher, such as joblib: a run folder of its own."""
    from rnn_jax.experiments.session import Session
    from rnn_jax.experiments.unused import Typed

    settings, job = run_config(config), HydraConfig.get()
    if not settings.may_use_accelerators:
        keep_off_accelerators()
    out = Path(settings.out, str(job.job.num)) if settings.out else job.runtime.output_dir
    composer = Composer(GlobalHydra.instance().config_loader(), job.job.config_name or "config")
    ((trial, _),) = composer.trials([job.overrides.task], sees_all=False)
    # Paths count from where the command was typed, even with hydra.job.chdir.
    typed = Typed(typed_keys(job.overrides.task), sees_all_trials=False)
    with chdir(job.runtime.cwd), Session(replace(settings, out=str(out)), typed=typed) as session:
        (record,) = session.run([trial], [{}], partners=composer.partners([job.overrides.task]))
    TrialsFailed.raise_for([record])
    return record.validation_error
