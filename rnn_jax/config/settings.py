"""The base of all typed settings."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, dataclass_transform

from rnn_jax.errors import require

Names = str | tuple[str, ...] | None
Traced = Annotated[float, "traced"]  # a JAX scalar in training, so all values share a compilation


def listed(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


def keys_of(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind))


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Every subclass is a frozen dataclass. Unknown keys are refused."""

    __pydantic_config__: ClassVar = {
        "extra": "forbid",
        "coerce_numbers_to_str": True,
        "allow_inf_nan": False,
    }
    section: ClassVar[str]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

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
