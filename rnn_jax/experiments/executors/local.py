"""Training in this process. The other executors do the same in processes elsewhere."""

import logging
from collections.abc import Sequence
from typing import Protocol

from rnn_jax.config.run import EngineConfig
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.training.devices import precision_on
from rnn_jax.training.engine import Engine
from rnn_jax.training.signals import stop_on_signals
from rnn_jax.training.trial_state import TrialState

log = logging.getLogger(__name__)


class Executor(Protocol):
    def train(self, trials: Sequence[TrialState], recorder: Recorder) -> None:
        """Returns once every trial has ended or paused, and is stored."""


class LocalExecutor:
    def __init__(self, config: EngineConfig) -> None:
        self.engine = Engine(config)
        mode = self.engine.placement.mode
        for key, its_mode in (
            ("workers", "threads"),
            ("population", "vmap"),
            ("memory_gb", "vmap"),
        ):
            if getattr(config, key) and mode != its_mode:
                log.info("engine.%s is skipped: this machine's engine.mode is %s.", key, mode)
        if config.repeatable and self.engine.placement.platform != "gpu" and mode != "vmap":
            log.info("engine.repeatable is skipped: these runs always repeat.")

    def __str__(self) -> str:
        return str(self.engine.placement)

    def train(self, trials: Sequence[TrialState], recorder: Recorder) -> None:
        placement = self.engine.placement
        for asked in sorted({trial.config.train.precision for trial in trials if trial.is_network}):
            if (used := precision_on(placement.devices[0], asked)) != asked:
                log.info("train.precision=%s is %s on this %s.", asked, used, placement.device_name)
            elif (asked, placement.platform) == ("bfloat16", "cpu"):
                log.info(
                    "train.precision=bfloat16 is float32 on some CPUs, and for small products."
                )
        self.engine.observer = recorder
        with stop_on_signals(self.engine.interrupted):
            self.engine.run(trials)
