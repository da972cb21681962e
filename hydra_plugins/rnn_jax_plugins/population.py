from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore

from rnn_jax.experiments import launcher, sweeper


class PopulationLauncher(launcher.PopulationLauncher):
    pass


class PopulationSweeper(sweeper.PopulationSweeper):
    pass


@dataclass
class LauncherSettings:
    _target_: str = f"{__name__}.PopulationLauncher"


@dataclass
class SweeperSettings:
    _target_: str = f"{__name__}.PopulationSweeper"
    params: dict[str, Any] = field(default_factory=dict)
    sizes: dict[str, Any] = field(default_factory=dict)


ConfigStore.instance().store("population", LauncherSettings, group="hydra/launcher")
ConfigStore.instance().store("population", SweeperSettings, group="hydra/sweeper")
