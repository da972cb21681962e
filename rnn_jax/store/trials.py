"""Turns a stored config back into a trial."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rnn_jax.config.lookup import untrusted
from rnn_jax.config.parse import parse_trial, resolved
from rnn_jax.config.trial import Trial
from rnn_jax.errors import require


def stored_trial(
    name: str, config: Mapping[str, Any], file: Mapping[str, Any] = {}, to_train: bool = True
) -> Trial:
    """A stored trial's settings. It imports no extension that the user has not allowed."""
    with untrusted(name):
        trial = parse_trial({**config, "data": {**config["data"], **file}})
        return (
            resolved(trial) if to_train else replace(trial, model=resolved(trial.model, "model."))
        )


def check_file_exists(trial: Trial) -> None:
    require(
        trial.data.path is None or Path(trial.data.path).is_file(),
        f"The run was trained on {trial.data.path}, which is no longer there. "
        "Add data.path=FILE with its new place (in Python, path=).",
    )
