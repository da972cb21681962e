"""The kinds of part, and the short names of the built-in ones. Each is imported when it is used."""

from typing import Any, ClassVar

from rnn_jax.config.part import Part, Parts, fields_of


def _in(module: str, **classes: str) -> dict[str, str]:
    return {name: f"rnn_jax.{module}.{kind}" for name, kind in classes.items()}


MODELS = {
    **_in("models.stacked", stacked="Stacked"),
    **_in("models.seq2seq", attention="Seq2Seq"),
    **_in("models.periodic.model", periodic="Periodic"),
    **_in("models.replay.model", replay="Replay"),
    **_in("models.baselines", naive="Naive", seasonal_naive="SeasonalNaive", ridge="Ridge"),
    **_in("models.trees", random_forest="RandomForest", boosted_trees="BoostedTrees"),
    **_in("models.classical", ets="Ets", theta="Theta"),
    **_in("models.chronos", chronos2="Chronos2"),
    **_in("models.blend", blend="Blend"),
}
PARTNER = "periodic"  # what the default model is blended with


class CellPart(Part):
    """A cell or a sequence layer. Its first argument is its width."""

    built_in: ClassVar = {
        **_in("models.cells", rnn="ElmanCell", lstm="LSTMCell", gru="GRUCell"),
        **_in("models.parallel_cells", min_gru="MinGRU", lru="LRU"),
        **_in("models.scanned_cells", slstm="SLSTMCell", gru_d="GRUDCell"),
    }
    bases = (
        "rnn_jax.models.cells.GatedCell",
        "rnn_jax.models.layers.Cell",
        "rnn_jax.models.layers.SequenceLayer",
        "flax.linen.RNNCellBase",
    )
    leading = (1,)


class ScorePart(Part):
    built_in = _in("models.scores", additive="Additive", dot="Dot")
    bases = ("rnn_jax.models.scores.Score",)


class NormalizerPart(Part):
    built_in = _in("models.normalizers", softmax="Softmax", sparsemax="Sparsemax", entmax="Entmax")
    bases = ("rnn_jax.models.normalizers.Normalizer",)


class ReweightingPart(Part):
    built_in = _in(
        "models.reweighting", tau="Tau", mu="MuThirds", mu_decay="MuDecay", mu_thirds="MuThirds"
    )
    bases = ("rnn_jax.models.reweighting.Reweighting",)


class ReweightingParts(Parts):
    kind = ReweightingPart


class HeadPart(Part):
    built_in: ClassVar = (
        _in("models.heads", point="Point")
        | _in(
            "models.likelihoods",
            gaussian="Gaussian",
            student_t="StudentT",
            negative_binomial="NegativeBinomial",
        )
        | _in("models.replay.head", quantile_function="QuantileFunction")
    )
    bases = ("rnn_jax.models.heads.Head",)
    supplied = ("model", "train", "centre", "spread")


class OptimizerPart(Part):
    """A class, or a function such as `optax.lamb` whose first argument is the learning rate."""

    built_in = _in("training.optimizers", adam="Adam", lion="Lion", muon="Muon")
    bases = ("rnn_jax.training.optimizers.Optimizer",)
    supplied = ("learning_rate", "max_learning_rate")

    def accepts(self, definition: Any) -> bool:
        if isinstance(definition, type) or not callable(definition):
            return super().accepts(definition)
        return next(iter(fields_of(definition)), None) in self.supplied
