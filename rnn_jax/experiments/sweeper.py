"""The Hydra sweeper: expands a grid, or asks a search for one population at a time."""

import logging
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from rnn_jax.config.run import RunConfig
from rnn_jax.errors import choices, require
from rnn_jax.experiments.grid import grid
from rnn_jax.experiments.hydra_configs import offer_model_classes, run_config
from rnn_jax.experiments.launcher import PopulationLauncher
from rnn_jax.experiments.overrides import setting_key, to_hydra
from rnn_jax.store.results import label_text

log = logging.getLogger(__name__)


class PopulationSweeper(Sweeper):
    """`params` are overrides, as in Hydra's basic sweeper. `sizes` adds the chosen size's."""

    def __init__(
        self,
        params: Mapping[str, Any] | None = None,
        sizes: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._params, self._sizes = params or {}, sizes or {}

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._settings = run_config(config)
        self._parser = OverridesParser.create(hydra_context.config_loader)
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> None:
        settings = self._settings
        if settings.cluster.executor != "hosts" or settings.dry_run:
            self._sweep(arguments)
            return
        from rnn_jax.experiments.executors.hosts import joined

        with joined(settings) as leads:
            if leads:
                self._sweep(arguments)

    def _sweep(self, arguments: list[str]) -> None:
        overrides = self._overrides(arguments)
        search = self._settings.search
        if not isinstance(self.launcher, PopulationLauncher):
            require(
                search.method == "grid" and not (search.halving or self._settings.cluster.executor),
                "A search or a cluster needs the default launcher. Leave out hydra/launcher.",
            )
            assert self.launcher
            for job in self.launcher.launch(grid(overrides), initial_job_idx=0):
                _ = job.return_value  # raises the job's error
            return
        jobs = grid(overrides) if search.method == "grid" else []
        with self.launcher.sweeping([setting_key(o) for o in overrides if o.is_sweep_override()]):
            if jobs:
                self.launcher.launch(jobs, initial_job_idx=0)
            else:
                from rnn_jax.experiments.search import run_search  # Optuna is slow to import

                run_search(search, overrides, self.launcher.composer, self.launcher.records)

    def _overrides(self, arguments: list[str]) -> list[Override]:
        """The file's overrides, then its size's, then the command line's; the last one wins."""
        size = self._settings.size
        require(
            not self._sizes or size in self._sizes,
            f"This sweep has no size '{size}'. {choices(size, self._sizes)}",
        )
        if not self._sizes and size != RunConfig.size:
            log.info("size=%s is skipped: this sweep has one size.", size)
        params = {**self._params, **self._sizes.get(size, {})}
        typed = [to_hydra(f"{key}={_typed(value)}", multirun=True) for key, value in params.items()]
        offer_model_classes(typed)
        parsed = self._parser.parse_overrides(typed + arguments)
        return list({setting_key(override): override for override in parsed}.values())


def _typed(value: Any) -> Any:
    return label_text(OmegaConf.to_container(value) if OmegaConf.is_config(value) else value)
