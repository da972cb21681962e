"""Random forests and boosted trees on the networks' windows, tuned on validation.

Both learn the change from the last value or the value itself, whichever validates better:
trees cannot extrapolate a level that training never saw. Fitted trees are stored as arrays.
"""

import itertools
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, ClassVar

import numpy as np

from rnn_jax.config.trial import DataConfig
from rnn_jax.models.base import Fitting, Forecasts, Weights, Windows
from rnn_jax.models.baselines import Regression, flat_features
from rnn_jax.resources import usable_cores

_TUNING_TREES = 16
_MOST_SAMPLES = 20_000  # for each tree of a forest
_LEAST_KEPT = 0.7
_THREADS = min(4, usable_cores())  # few, since a sweep already has a trial on each core


def _table(windows: Windows, relative: bool) -> tuple[np.ndarray, np.ndarray]:
    """The features, and the level that each output is measured from."""
    x, spec = np.concatenate([flat_features(some) for some in windows.chunks()]), windows.spec
    level = np.zeros((len(x), spec.targets), np.float32)
    if relative:
        variables = windows.arrays.forward_filled.shape[1]
        width = spec.history * variables
        last = x[:, width - variables : width].copy()
        x[:, : width - variables] -= np.tile(last, spec.history - 1)
        level = last[:, : spec.targets]
    return x, np.tile(level, spec.horizon)


def _examples(windows: Windows, relative: bool) -> tuple[np.ndarray, ...]:
    (x, level), (y, seen) = _table(windows, relative), windows.targets()
    return x, y.reshape(level.shape) - level, seen.reshape(level.shape)


class Trees(Regression):
    trees: int = 100

    def __post_init__(self) -> None:
        self._at_least(1, "trees")

    def reads(self, data: DataConfig) -> tuple[str, ...]:
        return ("calendar",)


class RandomForest(Trees):
    """scikit-learn's forest. Small forests choose the leaf size and the share of features."""

    libraries: ClassVar = ("scikit-learn",)

    def fit(self, data: Fitting) -> Weights:
        def grow(trees: int, relative: bool, leaf: int, features: float) -> Weights:
            x, y, seen = _examples(data.train, relative)
            weights = {"relative": np.array(relative), "choices": np.array([leaf, features])}
            for at, outputs in enumerate(_complete_blocks(seen)):
                rows = seen[:, outputs].all(axis=1)
                arrays = self._grow(x[rows], y[rows][:, outputs], trees, leaf, features, data.seed)
                weights |= {f"block_{at}/{name}": array for name, array in arrays.items()}
            return weights

        def error(choice: tuple[bool, int, float]) -> float:
            weights = grow(min(self.trees, _TUNING_TREES), *choice)
            return data.error(self.predict(weights, data.valid))

        if data.tuned:
            leaf, features = data.tuned["choices"]
            return grow(self.trees, bool(data.tuned["relative"]), int(leaf), float(features))
        relative = min([(False, 10, 0.1), (True, 10, 0.1)], key=error)[0]
        grid = itertools.product([relative], [3, 15], [0.1, 0.33])
        return grow(self.trees, *min(grid, key=error))

    def predict(self, weights: Weights, windows: Windows) -> Forecasts:
        x, level = _table(windows, bool(weights["relative"]))
        blocks = []
        for at in range(sum(name.endswith("/roots") for name in weights)):
            roots, feature, threshold, children, value = (
                weights[f"block_{at}/{name}"]
                for name in ("roots", "feature", "threshold", "children", "value")
            )
            total = np.zeros((len(x), value.shape[1]))
            for root in roots:
                nodes, rows = np.full(len(x), root), np.arange(len(x))
                while len(rows := rows[feature[nodes[rows]] >= 0]):
                    here = nodes[rows]
                    nodes[rows] = children[here, 1 * (x[rows, feature[here]] > threshold[here])]
                total += value[nodes]
            blocks.append(total / len(roots))
        return (np.hstack(blocks) + level).reshape(len(x), windows.spec.horizon, -1)

    def _grow(
        self, x: np.ndarray, y: np.ndarray, count: int, leaf: int, features: float, seed: int
    ) -> Weights:
        from sklearn.ensemble import RandomForestRegressor  # slow to import

        forest = RandomForestRegressor(
            count,
            min_samples_leaf=leaf,
            max_features=features,
            max_samples=_MOST_SAMPLES if len(x) > _MOST_SAMPLES else None,
            random_state=seed,
            n_jobs=_THREADS,
        ).fit(x, y[:, 0] if y.shape[1] == 1 else y)
        trees = [estimator.tree_ for estimator in forest.estimators_]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = [
            np.column_stack([tree.children_left, tree.children_right]) + root
            for tree, root in zip(trees, roots, strict=True)
        ]
        return {
            "roots": roots,
            "feature": np.concatenate([tree.feature for tree in trees], dtype=np.int32),
            "threshold": np.concatenate([tree.threshold for tree in trees]),
            "children": np.concatenate(children, dtype=np.int32),
            "value": np.concatenate([tree.value[..., 0] for tree in trees], dtype=np.float32),
        }


def _complete_blocks(seen: np.ndarray) -> list[slice]:
    """Runs of outputs that share a forest. A window counts only if all of them were observed."""
    starts, complete = [0], seen[:, 0]
    for output in range(1, seen.shape[1]):
        complete = complete & seen[:, output]
        if complete.sum() < _LEAST_KEPT * seen[:, output].sum():
            starts.append(output)
            complete = seen[:, output]
    return [slice(a, b) for a, b in itertools.pairwise([*starts, seen.shape[1]])]


class BoostedTrees(Trees):
    """A LightGBM model for each output, stopped early. The middle output chooses the tree size."""

    libraries: ClassVar = ("lightgbm",)

    def fit(self, data: Fitting) -> Weights:
        with ThreadPoolExecutor(_THREADS) as pool:
            relative, leaves, boosters = (self._refit if data.tuned else self._tune)(data, pool)
        texts = (booster.model_to_string().encode() for booster in boosters)
        return {
            "relative": np.array(relative),
            "leaves": np.array(leaves),
            "rounds": np.array([booster.num_trees() for booster in boosters]),
            **{f"output_{at}": np.frombuffer(text, np.uint8) for at, text in enumerate(texts)},
        }

    def _tune(self, data: Fitting, pool: Executor) -> tuple[bool, int, list[Any]]:
        outputs, seed = data.train.spec.horizon * data.train.spec.targets, data.seed
        middle, choices = outputs // 2, list(itertools.product([False, True], [7, 31]))
        examples = [[_examples(part, relative) for part in data[:2]] for relative in (False, True)]
        tried = list(
            pool.map(lambda c: _boost(examples[c[0]], middle, c[1], self.trees, seed), choices)
        )
        best = int(np.argmin([booster.best_score["valid_0"]["l2"] for booster in tried]))
        relative, leaves = choices[best]

        def boost(at: int) -> Any:
            if at == middle:
                return tried[best]
            return _boost(examples[relative], at, leaves, self.trees, seed)

        return relative, leaves, list(pool.map(boost, range(outputs)))

    def _refit(self, data: Fitting, pool: Executor) -> tuple[bool, int, list[Any]]:
        assert data.tuned
        relative, leaves = bool(data.tuned["relative"]), int(data.tuned["leaves"])
        examples, rounds = [_examples(data.train, relative)], data.tuned["rounds"].tolist()
        boosters = pool.map(
            lambda at: _boost(examples, at, leaves, rounds[at], data.seed), range(len(rounds))
        )
        return relative, leaves, list(boosters)

    def predict(self, weights: Weights, windows: Windows) -> Forecasts:
        import lightgbm  # slow to import

        x, level = _table(windows, bool(weights["relative"]))
        texts = (weights[f"output_{at}"].tobytes().decode() for at in range(level.shape[1]))
        columns = [lightgbm.Booster(model_str=t).predict(x, num_threads=1) for t in texts]
        return (np.column_stack(columns) + level).reshape(len(x), windows.spec.horizon, -1)


def _boost(
    examples: list[tuple[np.ndarray, ...]], output: int, leaves: int, rounds: int, seed: int
) -> Any:
    """On the first examples. Any others stop it early."""
    import lightgbm

    train, *valid = (
        lightgbm.Dataset(x[seen[:, output]], y[seen[:, output], output]) for x, y, seen in examples
    )
    settings = {
        "objective": "l2",
        "learning_rate": 0.05,
        "num_leaves": leaves,
        "max_bin": 63,
        "feature_fraction": 0.5,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "early_stopping_round": 50 if valid else 0,
        "seed": seed % 2**31,
        "num_threads": 1,
        "force_col_wise": True,
        "verbose": -1,
    }
    return lightgbm.train(settings, train, rounds, valid_sets=valid)
