"""Opens format 1, whose trials lack some settings and arrays. The folder itself is not changed."""

from typing import Any

from rnn_jax.config import listed


def config_from_format_1(config: dict[str, Any]) -> dict[str, Any]:
    """Panels were split by series, and no empty bin was 0.

    A reweighting replaced an earlier one with its class name.
    """
    config["data"].setdefault("split_by", "series")
    config["data"].setdefault(
        "empty_bins", "missing" if config["data"].get("aggregate") == "sum" else None
    )
    names = listed(config["model"].get("reweight"))
    if len(used := {name.rpartition(".")[2]: name for name in names}) < len(names):
        config["model"]["reweight"] = list(used.values())
    return config


def window_counts_from_format_1(predictions: Any, windows: int) -> Any:
    """Every observed target counted."""
    return predictions["actual"].notna().to_numpy().reshape(windows, -1).sum(axis=1, dtype="int32")


def cell_from_format_1(cell: Any) -> Any:
    """A gated cell's activations ran as tanh, unless they were sigmoid."""
    if not hasattr(cell, "products"):
        return cell
    products = {
        name: tuple(kind if kind == "sigmoid" else "tanh" for kind in kinds)
        for name, kinds in cell.products.items()
    }
    return type(cell.__name__, (cell,), {"products": products})
