"""Turns a stored config back into a trial."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rnn_jax.config import Trial
from rnn_jax.errors import require
from rnn_jax.settings import parse_trial
from rnn_jax.store.run import Run


def stored_trial(run: Run, name: str, file: Mapping[str, Any] = {}) -> Trial:
    """A stored trial's settings. It imports no extension that the user has not loaded."""
    config = run.config(name)
    trial = parse_trial({**config, "data": {**config["data"], **file}})
    for module in trial.model.extension_modules:
        require(
            module in sys.modules,
            f"Trial {name} uses code from the module {module}. If you trust it, give "
            "--config-dir with its folder (in Python, import it first).",
        )
    return trial


def check_file_exists(trial: Trial) -> None:
    require(
        trial.data.path is None or Path(trial.data.path).is_file(),
        f"The run was trained on {trial.data.path}, which is no longer there. "
        "Add data.path=FILE with its new place (in Python, path=).",
    )
