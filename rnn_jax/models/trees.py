"""Random forests and boosted trees on the networks' windows, tuned on validation.

Both learn the change from the last value or the value itself, whichever validates better:
trees cannot extrapolate a level that training never saw. Fitted trees are stored as arrays.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnn_jax.data.problem import Problem
from rnn_jax.data.windows import Shape, Steps, gather_targets
from rnn_jax.models.baselines import Validate, Weights, chunks, flat_features
from rnn_jax.resources import usable_cores

_TUNING_TREES = 16
_MOST_SAMPLES = 20_000  # for each tree of a forest
_LEAST_KEPT = 0.7
_THREADS = min(4, usable_cores())  # few, since a sweep already has a trial on each core


def _table(
    steps: Steps, shape: Shape, origins: np.ndarray, relative: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The features, and the level that each output is measured from."""
    x = np.concatenate([flat_features(b, shape) for _, b in chunks(steps, shape, origins)])
    level = np.zeros((len(x), shape.targets), np.float32)
    if relative:
        width, variables = shape.history * steps.held.shape[1], steps.held.shape[1]
        last = x[:, width - variables : width].copy()
        x[:, : width - variables] -= np.tile(last, shape.history - 1)
        level = last[:, : shape.targets]
    return x, np.tile(level, shape.horizon)


def _examples(problem: Problem, origins: np.ndarray, relative: bool) -> tuple[np.ndarray, ...]:
    x, level = _table(problem.steps, problem.shape, origins, relative)
    y, seen = gather_targets(problem.steps, problem.shape, origins)
    return x, y.reshape(level.shape) - level, seen.reshape(level.shape)


@dataclass(frozen=True)
class RandomForest:
    """scikit-learn's forest. Small forests choose the leaf size and the share of features."""

    trees: int
    seed: int

    def fit(self, problem: Problem, validate: Validate) -> Weights:
        def grow(trees: int, relative: bool, leaf: int, features: float) -> Weights:
            x, y, seen = _examples(problem, problem.origins.train, relative)
            weights = {"relative": np.array(relative)}
            for at, outputs in enumerate(_complete_blocks(seen)):
                rows = seen[:, outputs].all(axis=1)
                arrays = self._grow(x[rows], y[rows][:, outputs], trees, leaf, features)
                weights |= {f"block_{at}/{name}": array for name, array in arrays.items()}
            return weights

        def error(choice: tuple[bool, int, float]) -> float:
            weights = grow(min(self.trees, _TUNING_TREES), *choice)
            return validate(
                self.predict(weights, problem.steps, problem.shape, problem.origins.valid)
            )

        relative = min([(False, 10, 0.1), (True, 10, 0.1)], key=error)[0]
        grid = itertools.product([relative], [3, 15], [0.1, 0.33])
        return grow(self.trees, *min(grid, key=error))

    def predict(
        self, weights: Weights, steps: Steps, shape: Shape, origins: np.ndarray
    ) -> np.ndarray:
        x, level = _table(steps, shape, origins, bool(weights["relative"]))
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
        return (np.hstack(blocks) + level).reshape(len(x), shape.horizon, shape.targets)

    def _grow(
        self, x: np.ndarray, y: np.ndarray, count: int, leaf: int, features: float
    ) -> Weights:
        from sklearn.ensemble import RandomForestRegressor  # slow to import

        forest = RandomForestRegressor(
            count,
            min_samples_leaf=leaf,
            max_features=features,
            max_samples=_MOST_SAMPLES if len(x) > _MOST_SAMPLES else None,
            random_state=self.seed,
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


@dataclass(frozen=True)
class BoostedTrees:
    """A LightGBM model for each output, stopped early. The middle output chooses the tree size."""

    trees: int
    seed: int

    def fit(self, problem: Problem, validate: Validate) -> Weights:
        parts = problem.origins.train, problem.origins.valid
        outputs = problem.shape.horizon * problem.shape.targets

        middle, choices = outputs // 2, list(itertools.product([False, True], [7, 31]))
        examples = [[_examples(problem, o, relative) for o in parts] for relative in (False, True)]
        with ThreadPoolExecutor(_THREADS) as pool:
            tried = list(pool.map(lambda c: self._boost(examples[c[0]], middle, c[1]), choices))
            best = int(np.argmin([booster.best_score["valid_0"]["l2"] for booster in tried]))
            relative, leaves = choices[best]
            boosters = pool.map(
                lambda at: (
                    self._boost(examples[relative], at, leaves) if at != middle else tried[best]
                ),
                range(outputs),
            )
            weights = {"relative": np.array(relative)}
            for at, booster in enumerate(boosters):
                weights[f"output_{at}"] = np.frombuffer(
                    booster.model_to_string().encode(), np.uint8
                )
        return weights

    def predict(
        self, weights: Weights, steps: Steps, shape: Shape, origins: np.ndarray
    ) -> np.ndarray:
        import lightgbm  # slow to import

        x, level = _table(steps, shape, origins, bool(weights["relative"]))
        texts = (weights[f"output_{at}"].tobytes().decode() for at in range(level.shape[1]))
        columns = [lightgbm.Booster(model_str=t).predict(x, num_threads=1) for t in texts]
        return (np.column_stack(columns) + level).reshape(len(x), shape.horizon, shape.targets)

    def _boost(self, examples: list[tuple[np.ndarray, ...]], output: int, leaves: int) -> Any:
        import lightgbm

        settings = {
            "objective": "l2",
            "learning_rate": 0.05,
            "num_leaves": leaves,
            "max_bin": 63,
            "feature_fraction": 0.5,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "early_stopping_round": 50,
            "seed": self.seed % 2**31,
            "num_threads": 1,
            "force_col_wise": True,
            "verbose": -1,
        }
        train, valid = (
            lightgbm.Dataset(x[seen[:, output]], y[seen[:, output], output])
            for x, y, seen in examples
        )
        return lightgbm.train(settings, train, self.trees, valid_sets=[valid])
