"""A trial's settings as typed, hashable dataclasses. docs/config.md describes every key."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

from rnn_jax.errors import require

Names = str | tuple[str, ...] | None


def listed(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


def _number_or_text(code: float | str) -> float | str:
    try:
        return float(code) if math.isfinite(float(code)) else code
    except ValueError:
        return str(code).strip()


class Settings:
    """Base of all settings: unknown keys are refused, and `_at_least` checks ranges."""

    __pydantic_config__: ClassVar = {
        "extra": "forbid",
        "coerce_numbers_to_str": True,
        "allow_inf_nan": False,
    }
    section: ClassVar[str]

    def _at_least(self, least: float, *keys: str) -> None:
        for key in keys:
            value = getattr(self, key)
            values = value if isinstance(value, tuple) else (value,)
            require(
                value is None or (values and min(values) >= least),
                f"{self.section}.{key} must be at least {least}, not {value}.",
            )

    def _share(self, key: str) -> None:
        value = getattr(self, key)
        require(
            0 <= value < 1, f"{self.section}.{key} must be at least 0 and below 1, not {value}."
        )


@dataclass(frozen=True, kw_only=True)
class Source(Settings):
    """Where a named dataset's file is found."""

    file: str
    sha256: str | None = None
    url: str | None = None
    hint: str = ""
    masks: str | None = None
    continued_in: "Source | None" = None


@dataclass(frozen=True, kw_only=True)
class RemoveConfig(Settings):
    section: ClassVar = "data.remove"

    rate: float = 0.0
    kind: Literal["random", "gaps"] = "random"
    seed: int = 0
    masks: str | None = None

    def __post_init__(self) -> None:
        self._share("rate")
        self._at_least(0, "seed")


@dataclass(frozen=True, kw_only=True)
class ReadConfig(Settings):
    """The data settings that turn a file into regular series."""

    section: ClassVar = "data"

    name: str = "demo"
    source: Source | None = None
    path: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    time: Names = None
    time_format: str | None = None
    target: Names = None
    id: Names = None
    past: Names = None
    future: Names = None
    missing_value: float | str | tuple[float | str, ...] | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: str | None = None
    step: str | None = None
    aggregate: Literal["mean", "sum", "min", "max", "first", "last"] | None = None
    empty_bins: Literal["zero", "missing"] | None = None
    limit: int | None = None
    changes: bool = False
    layout: Literal["long", "wide"] = "long"

    def __post_init__(self) -> None:
        self._at_least(2, "limit")
        self._at_least(0, "header_row")
        codes = tuple(map(_number_or_text, self.missing_values))
        is_one = len(codes) == 1 and not isinstance(self.missing_value, tuple)
        object.__setattr__(self, "missing_value", codes[0] if is_one else codes or None)

    @property
    def missing_values(self) -> tuple[float | str, ...]:
        codes = self.missing_value
        return codes if isinstance(codes, tuple) else () if codes is None else (codes,)


@dataclass(frozen=True, kw_only=True)
class DataConfig(ReadConfig):
    history: int | None = None
    horizon: int | None = None
    period: int | None = None
    split: tuple[float, ...] = (0.5625, 0.1875, 0.25)
    split_by: Literal["time", "series"] | None = None
    scale: Literal["standard", "minmax"] = "standard"
    fill: Literal["linear", "spline", "fourier", "pad"] = "linear"
    transform: Literal["none", "log", "difference", "log_difference"] = "none"
    calendar: bool | None = None
    profile: bool | None = None
    lookback: bool | None = None
    folds: int = 1
    fold: int = 0
    remove: RemoveConfig = field(default_factory=RemoveConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._at_least(1, "history", "horizon", "period", "folds")
        require(
            0 <= self.fold < self.folds,
            f"data.fold must be from 0 to {self.folds - 1}, not {self.fold}. Raise data.folds.",
        )
        parts = (1, *self.split[1:]) if self.split[:1] == (-1,) else self.split  # -1: the rest
        require(
            len(parts) == 3
            and min(parts) > 0
            and (math.isclose(sum(parts), 1, abs_tol=1e-6) or all(p % 1 == 0 for p in parts)),
            "data.split needs three positive shares that add up to 1, such as [0.6,0.2,0.2], "
            f"or three whole step counts, not {list(self.split)}.",
        )

    @property
    def splits_by(self) -> Literal["time", "series"]:
        """Unless it is set: by time, but step counts, and rows without times, by series."""
        return self.split_by or ("series" if self.split[1] >= 1 or self.time == "none" else "time")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Settings):
    section: ClassVar = "model"
    wants_calendar: ClassVar[bool] = False
    reads_far: ClassVar[bool] = False  # a long history costs it little

    name: str

    @property
    def extension_modules(self) -> list[str]:
        """The modules outside this package that the model's parts come from."""
        names = [getattr(self, "cell", ""), *listed(getattr(self, "reweight", None))]
        return [name.rpartition(".")[0] for name in names if "." in name]


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(ModelConfig):
    cell: str = "lstm"
    hidden: int | tuple[int, ...] = 32
    depth: int | None = None
    narrow: float = 1.0
    dropout: float = 0.0
    unroll: int = 1
    quantiles: tuple[float, ...] | None = None

    default_depth: ClassVar[int] = 1

    def __post_init__(self) -> None:
        self._at_least(1, "hidden", "depth", "unroll")
        self._share("dropout")
        levels = tuple(sorted(set(self.quantiles or ())))
        require(
            all(0 < level < 1 for level in levels),
            f"model.quantiles must lie between 0 and 1, such as [0.1,0.5,0.9], not {list(levels)}.",
        )
        object.__setattr__(self, "quantiles", levels)
        require(
            0 < self.narrow <= 1, f"model.narrow must be above 0 and at most 1, not {self.narrow}."
        )
        if isinstance(self.hidden, tuple):
            require(
                self.depth in (None, len(self.hidden)),
                f"model.hidden lists {len(self.hidden)} widths but model.depth is {self.depth}. "
                "Give one width for each layer, or leave model.depth out.",
            )
            object.__setattr__(self, "depth", len(self.hidden))
        elif self.depth is None:
            object.__setattr__(self, "depth", self.default_depth)

    @property
    def widths(self) -> tuple[int, ...]:
        if isinstance(self.hidden, tuple):
            return self.hidden
        return tuple(max(1, round(self.hidden * self.narrow**i)) for i in range(self.depth or 1))


@dataclass(frozen=True, kw_only=True)
class StackedConfig(NetworkConfig):
    family: Literal["stacked"] = "stacked"

    default_depth: ClassVar = 2


@dataclass(frozen=True, kw_only=True)
class AttendingConfig(NetworkConfig):
    attend: bool = True
    reweight: Names = ()
    combine: Literal["multiply", "add"] = "multiply"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.attend or not self.reweight,
            "model.attend=false leaves no attention to reweight. Set model.reweight=[] too.",
        )


@dataclass(frozen=True, kw_only=True)
class AttentionConfig(AttendingConfig):
    family: Literal["attention"] = "attention"
    positions: bool = False


@dataclass(frozen=True, kw_only=True)
class PeriodicConfig(AttendingConfig):
    wants_calendar: ClassVar = True
    reads_far: ClassVar = True

    family: Literal["periodic"] = "periodic"
    segments: int = 12
    members: int = 4
    level: Literal["mixed", "keep", "subtract"] = "mixed"
    linear: bool = True
    direct: bool = True
    dates: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._at_least(1, "segments", "members")


@dataclass(frozen=True, kw_only=True)
class BaselineConfig(ModelConfig):
    family: Literal["naive", "seasonal_naive", "ridge"]


@dataclass(frozen=True, kw_only=True)
class TreesConfig(ModelConfig):
    wants_calendar: ClassVar = True

    family: Literal["random_forest", "boosted_trees"]
    trees: int = 100

    def __post_init__(self) -> None:
        self._at_least(1, "trees")


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Settings):
    section: ClassVar = "train"

    lr: float = 1e-2
    batch: int = 32
    epochs: int | None = 50
    steps: int = 5000  # sets the epochs when they are null
    patience: int | None = 15
    loss: Literal["mse", "mae", "huber", "mixed"] = "mse"
    huber_delta: float = 1.0
    clip: float | None = 1.0
    weight_decay: float = 0.0
    schedule: Literal["constant", "cosine", "linear"] = "cosine"
    warmup: float = 0.05
    reweight_lr: float = 3.0
    average: float = 0.0
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"

    def __post_init__(self) -> None:
        self._at_least(1, "batch", "epochs", "steps", "patience")
        self._at_least(0, "weight_decay", "reweight_lr")
        self._share("warmup")
        self._share("average")
        for key in ("lr", "huber_delta", "clip"):
            value = getattr(self, key)
            require(value is None or value > 0, f"train.{key} must be above 0, not {value}.")


@dataclass(frozen=True, kw_only=True)
class Trial(Settings):
    """Everything that decides a trial's numbers."""

    data: DataConfig
    model: StackedConfig | AttentionConfig | PeriodicConfig | BaselineConfig | TreesConfig
    train: TrainConfig = field(default_factory=TrainConfig)
    seed: int = 0

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, f"seed must be from 0 to 4294967295, not {self.seed}.")

    def with_model_defaults(self) -> "Trial":
        """With the data's switches that were left open set as the model likes them."""
        liked = {"calendar": self.model.wants_calendar}
        liked |= dict.fromkeys(["profile", "lookback"], self.model.reads_far)
        unset = {key: value for key, value in liked.items() if getattr(self.data, key) is None}
        return replace(self, data=replace(self.data, **unset)) if unset else self  # type: ignore[arg-type]

    @property
    def forecasts_mean(self) -> bool:
        """Does it minimise squared errors, and so ask for the mean?"""
        if isinstance(self.model, NetworkConfig):
            return self.train.loss in ("mse", "mixed")
        return self.model.family not in ("naive", "seasonal_naive")
