"""Chronos-2's zero-shot median forecasts. It needs chronos-forecasting, and nothing of rnn_jax.

python scripts/chronos_peer.py HISTORIES.npy HORIZON FORECASTS.npy
"""

import sys

import numpy as np
from chronos import Chronos2Pipeline

histories, horizon = np.load(sys.argv[1]), int(sys.argv[2])
pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
quantiles, _ = pipeline.predict_quantiles(histories[:, None], horizon, [0.5], batch_size=32)
np.save(sys.argv[3], np.stack([quantile[0, :, 0].numpy() for quantile in quantiles]))
