"""Keras and neuralforecast on the benchmark's stacked LSTM. It imports nothing from rnn_jax.

Run by benchmark_libraries.py as `python library_peers.py SPEC.json`. It prints one line of JSON:
each seed's validation MSE after every epoch.
"""

import json
import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Spec = dict[str, Any]


def scaled_parts(spec: Spec) -> tuple[np.ndarray, int]:
    """The training and validation values, and where they meet, as rnn_jax has them by default."""
    values = np.load(spec["series"])
    cut, end = int(0.5625 * len(values)), int(0.75 * len(values))
    return ((values[:end] - values[:cut].mean()) / values[:cut].std()).astype("float32"), cut


def with_keras(spec: Spec, seed: int) -> list[float]:
    import keras

    keras.utils.set_random_seed(seed)
    (values, cut), history, layers = scaled_parts(spec), spec["history"], keras.layers
    windows = np.lib.stride_tricks.sliding_window_view(values, history + 1)[..., None]
    train, valid = ((w[:, :-1], w[:, -1]) for w in np.split(windows, [cut - history]))
    model = keras.Sequential(
        [
            layers.LSTM(spec["hidden"], return_sequences=True),
            layers.Dropout(spec["dropout"]),
            layers.LSTM(spec["hidden"]),
            layers.Dropout(spec["dropout"]),
            layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.Adam(spec["lr"]), "mse", steps_per_execution=32)
    fitted = model.fit(
        *train, spec["batch"], spec["epochs"], 0, validation_data=valid, validation_batch_size=256
    )
    return fitted.history["val_loss"]


def with_neuralforecast(spec: Spec, seed: int) -> list[float]:
    import pandas as pd
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MSE
    from neuralforecast.models import LSTM

    values, cut = scaled_parts(spec)
    batches = -(-(cut - spec["history"]) // spec["batch"])
    model = LSTM(
        h=1,
        input_size=spec["history"],
        encoder_n_layers=2,
        encoder_hidden_size=spec["hidden"],
        encoder_dropout=spec["dropout"],
        decoder_hidden_size=spec["hidden"],
        loss=MSE(),
        scaler_type="identity",
        learning_rate=spec["lr"],
        windows_batch_size=spec["batch"],
        max_steps=spec["epochs"] * batches,
        val_check_steps=batches,
        random_seed=seed,
        enable_progress_bar=False,
        logger=False,
    )
    forecaster = NeuralForecast([model], freq=1)
    frame = pd.DataFrame({"unique_id": 0, "ds": np.arange(len(values)), "y": values})
    forecaster.fit(frame, val_size=len(values) - cut)
    return [float(error) for _, error in forecaster.models[0].valid_trajectories][-spec["epochs"] :]


def main() -> None:
    spec = json.loads(Path(sys.argv[1]).read_text())
    for name in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ[name] = "1"  # a process on each core is faster
    train = {"keras": with_keras, "neuralforecast": with_neuralforecast}[spec["library"]]
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        print(json.dumps(pool.map(partial(train, spec), range(spec["seeds"]), chunksize=1)))


if __name__ == "__main__":
    main()
