from hydra.core.config_store import ConfigStore

from rnn_jax.sweep import launcher, sweeper


class PopulationLauncher(launcher.PopulationLauncher):
    pass


class PopulationSweeper(sweeper.PopulationSweeper):
    pass


ConfigStore.instance().store(
    "population", {"_target_": f"{__name__}.PopulationLauncher"}, group="hydra/launcher"
)
ConfigStore.instance().store(
    "population",
    {"_target_": f"{__name__}.PopulationSweeper", "params": {}, "sizes": {}},
    group="hydra/sweeper",
)
