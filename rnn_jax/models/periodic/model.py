"""The periodic forecaster's settings. Its network is imported on use, since that needs JAX."""

from typing import Any, ClassVar, Literal

import numpy as np

from rnn_jax.config.trial import DataConfig, Reach
from rnn_jax.data.windows import WindowSpec
from rnn_jax.models.periodic.features import SeasonalFeatures
from rnn_jax.models.recurrent_model import AttendingModel


class Periodic(AttendingModel):
    segments: int = 12
    members: int = 4
    level: Literal["mixed", "keep", "subtract"] = "mixed"
    linear: bool = True
    direct: bool = True
    dates: bool = True

    reach: ClassVar = Reach(long_context=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._at_least(1, "segments", "members")

    def reads(self, data: DataConfig) -> tuple[str, ...]:
        on_changes = data.transform.endswith("difference")
        return ("calendar",) if on_changes else ("calendar", "profile", "lookback")

    def features(self, data: DataConfig) -> SeasonalFeatures:
        return SeasonalFeatures()

    def build(self, spec: WindowSpec, outputs: int) -> Any:
        from rnn_jax.models.periodic.network import PeriodicEnsemble

        return PeriodicEnsemble(self, spec, outputs)

    @property
    def ensemble(self) -> int:
        return self.members

    @property
    def huber_share(self) -> np.ndarray:
        """1 for the later half of every four networks, and 0.5 for a middle one."""
        at = np.arange(self.members)
        group = np.minimum(self.members - at // 4 * 4, 4)
        return np.clip(at % 4 + 1 - group / 2, 0, 1).astype(np.float32)[:, None, None]

    def sequence_length(self, spec: WindowSpec) -> int:
        return self.segments
