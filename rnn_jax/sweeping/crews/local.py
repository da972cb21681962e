"""Training in this process. The other crews do the same in processes elsewhere."""

import logging
from collections.abc import Sequence
from typing import Protocol

from rnn_jax.run_config import EngineConfig
from rnn_jax.sweeping.recorder import Recorder
from rnn_jax.sweeping.signals import stop_on_signals
from rnn_jax.training.engine import Engine
from rnn_jax.training.member import Member

log = logging.getLogger(__name__)


class Crew(Protocol):
    def train(self, members: Sequence[Member], recorder: Recorder) -> None:
        """Returns once every member has ended or paused, and is stored."""


class LocalCrew:
    def __init__(self, config: EngineConfig) -> None:
        self.engine = Engine(config)
        mode = self.engine.placement.mode
        for key, its_mode in (("workers", "threads"), ("population", "vmap")):
            if getattr(config, key) and mode != its_mode:
                log.info("engine.%s is skipped: this machine's engine.mode is %s.", key, mode)

    def __str__(self) -> str:
        return str(self.engine.placement)

    def train(self, members: Sequence[Member], recorder: Recorder) -> None:
        on_cpu = self.engine.placement.devices[0].platform == "cpu"
        if on_cpu and any(m.trial.train.precision == "tensorfloat32" for m in members):
            log.info("train.precision=tensorfloat32 is float32 on a CPU.")
        self.engine.observer = recorder
        with stop_on_signals(self.engine.interrupted):
            self.engine.run(members)
