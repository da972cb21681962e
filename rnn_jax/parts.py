"""All that a part of your own may need. docs/parts.md has an example of each kind."""

from rnn_jax.config.kinds import CellPart, NormalizerPart, ScorePart
from rnn_jax.config.settings import Traced
from rnn_jax.data.features import Features
from rnn_jax.models.base import Baseline, Network
from rnn_jax.models.cells import GatedCell
from rnn_jax.models.dropout import drop
from rnn_jax.models.heads import Head, Point
from rnn_jax.models.layers import Cell, Recurrent, SequenceLayer
from rnn_jax.models.normalizers import Normalizer
from rnn_jax.models.parallel_cells import linear_scan
from rnn_jax.models.reweighting import Reweighting
from rnn_jax.models.scores import Score
from rnn_jax.models.sown import Module
from rnn_jax.training.optimizers import Optimizer
