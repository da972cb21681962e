"""The share of time that the host would keep a fast device busy. It needs no accelerator.

    python scripts/benchmark_busy.py [--seconds 0.5] [KEY=VALUE ...]

The real command runs 256 trials of the default model, with checkpoints, the store and offline W&B.
Only the compiled functions are replaced: an epoch sleeps for --seconds, and a forecast call for a
hundredth of that. The share is counted from the first epoch's start to the last one's end.
"""

import argparse
import contextlib
import io
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest.mock import patch

os.environ |= {"JAX_PLATFORMS": "cpu", "WANDB_MODE": "offline"}

import jax
import numpy as np
from timing import write_series

from rnn_jax import cli
from rnn_jax.compiler import numerics
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.training import placement
from rnn_jax.training.program import Program

SWEEP = "train -m seed=range(256) engine.mode=vmap train.epochs=60 train.patience=null"


class Device:
    """Does one thing at a time."""

    def __init__(self, epoch_seconds: float) -> None:
        self.epoch_seconds, self._lock = epoch_seconds, threading.Lock()
        self.work: list[tuple[str, float, float]] = []  # a job, its start and its end

    def compile(self, job: str, function: Callable[..., Any], arguments: Any) -> Future[Any]:
        with numerics():
            shapes = jax.eval_shape(function, *arguments)
        shapes = shapes[1] if job == "train" else shapes
        answer = jax.tree.map(lambda shape: np.ones(shape.shape, shape.dtype), shapes)

        def train(carry: Any, hyper: Any, data: Any, start: int, stop: int) -> Any:
            self._sleep(job, self.epoch_seconds * (stop - start) / int(data.batches))
            return carry, answer

        def predict(*_: Any) -> Any:
            self._sleep(job, self.epoch_seconds / 100)
            return answer

        (executable := Future[Any]()).set_result(train if job == "train" else predict)
        return executable

    def _sleep(self, job: str, seconds: float) -> None:
        with self._lock:
            started = time.perf_counter()
            time.sleep(seconds)
            self.work.append((job, started, started + seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--points", type=int, default=6000)
    parser.add_argument("settings", nargs="*")
    options, started = parser.parse_args(), time.perf_counter()
    device = Device(options.seconds)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(Program, "_compile", device.compile),
        patch.object(placement, "_HOST_BUDGET", 1e12),  # the device's memory is not real either
        patch.object(Recorder, "save", autospec=True, side_effect=Recorder.save) as save,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        data = write_series(Path(folder), options.points)
        status = cli.main(
            [*SWEEP.split(), f"data.path={data}", f"out={folder}/run", *options.settings]
        )
        ended = time.perf_counter()
    epochs = [own for own in device.work if own[0] == "train"]
    first, last = epochs[0][1], epochs[-1][2]
    busy = sum(end - start for _, start, end in device.work if first <= start < last)
    print(
        f"Busy {busy / (last - first):.1%} of {last - first:.1f} s, with {save.call_count} "
        f"checkpoints. Planning took {first - started:.1f} s before that, and scoring, storing and "
        f"W&B {ended - last:.1f} s after it. Exit status {status}."
    )


if __name__ == "__main__":
    main()
