"""The pretrained forecaster's settings. Its network is imported on use, since that needs JAX."""

from typing import Any, ClassVar

from rnn_jax.config.kinds import CellPart, HeadPart, ReweightingParts
from rnn_jax.config.trial import DataConfig
from rnn_jax.data.windows import WindowSpec
from rnn_jax.models.recurrent_model import RecurrentModel
from rnn_jax.models.replay.features import ReplayFeatures


class Replay(RecurrentModel):
    cell: CellPart = CellPart("gru")
    hidden: int | tuple[int, ...] = 64
    decoder: int = 128
    replays: bool = True
    reweight: ReweightingParts = ReweightingParts.of("tau,mu")
    head: HeadPart = HeadPart("quantile_function")

    pretrained: bool | str = True

    universal_history: ClassVar = 48

    def features(self, data: DataConfig) -> ReplayFeatures:
        return ReplayFeatures()

    def build(self, spec: WindowSpec, outputs: int) -> Any:
        from rnn_jax.models.replay.network import ReplayNetwork

        return ReplayNetwork(self, spec)
