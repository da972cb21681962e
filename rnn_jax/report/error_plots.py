"""Plots of forecasts, learning curves and errors."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rnn_jax.report.comparison import METRIC_TITLES, Task
from rnn_jax.report.figures import (
    COLOURS,
    INK,
    Plot,
    arm_id,
    draw_forecast,
    error_scale,
    legend,
    panels,
    shade_gaps,
)
from rnn_jax.report.study import Study
from rnn_jax.report.tables import cell
from rnn_jax.store.results import describe, split_labels
from rnn_jax.store.run import Run

_SHOWN_STEPS = 300
_MOST_TICKS, _MOST_CURVES = 8, 50


def forecast_plot(study: Study, task: Task) -> Iterator[Plot]:
    trial = task.arms[0].best.name
    yield forecast_figure(study.ask(Run.first_predictions, trial), f"The best trial, {trial},")


def forecast_figure(rows: pd.DataFrame, whose: str) -> Plot:
    for column in {"series", "target"} & set(rows.columns):
        rows = rows[rows[column] == rows[column].iloc[0]]
    actual = rows.drop_duplicates("time").set_index("time")["actual"]
    missing = actual.isna().to_numpy()
    gap_starts = np.flatnonzero(missing[1:] & ~missing[:-1])
    start = max(0, int(gap_starts[0]) - _SHOWN_STEPS // 2) if len(gap_starts) else 0
    actual = actual.iloc[start : start + _SHOWN_STEPS]

    figure, (axes,) = panels()
    axes.plot(actual.index, actual, color=INK, label="actual")
    for step in sorted({1, rows["step"].max()}):
        ahead = rows[(rows["step"] == step) & rows["time"].isin(actual.index)]
        draw_forecast(axes, ahead, f"forecast, {step} ahead", band=step == rows["step"].max())
    shade_gaps(axes, actual.index, actual.isna().to_numpy())
    axes.set_ylabel(rows["series"].iloc[0])
    legend(figure, axes)
    caption = f"{whose} on {len(actual)} steps of the test part."
    return Plot("Forecast against actual", caption, figure)


def learning_plot(study: Study, task: Task) -> Iterator[Plot]:
    arms = [arm for arm in task.arms if arm.best.epochs][:_MOST_CURVES]
    if not arms:
        return
    figure, (left, right) = panels(columns=2)
    for at, arm in enumerate(arms):
        is_named = at < len(COLOURS)
        look: dict[str, Any] = {"color": COLOURS[at] if is_named else "#999999", "alpha": 0.8}
        look |= {"linewidth": 1, "zorder": 2 + is_named, "gid": arm_id(task.name(arm))}
        for seed, record in enumerate(arm.done[: 5 if is_named else 1]):
            curve = study.ask(Run.curves, record.name)
            label = task.name(arm) if is_named and not seed else None
            left.plot(curve["epoch"], curve["train_loss"], label=label, **look)
            kept = [record.best_epoch - 1] if record.best_epoch else []
            if arm.metric:
                right.plot(curve["epoch"], curve[arm.metric], "-o", markevery=kept, ms=4, **look)
    for axes, title in ((left, "Training loss"), (right, task.metric_title)):
        axes.set(title=title, xlabel="epoch")
        error_scale(axes)
        axes.xaxis.get_major_locator().set_params(integer=True)
    legend(figure, left)
    yield Plot(
        "Learning curves",
        "A line for each seed. Dots mark the kept weights; in an ensemble, the latest of them.",
        figure,
        has_arms=True,
    )


def effects_plot(study: Study, task: Task) -> Iterator[Plot]:
    networks = [setting for setting in task.settings if setting.best.is_network]
    settings = networks if len(networks) > 1 else task.settings  # a baseline would flatten it
    if not ((keys := split_labels(settings)[1]) and task.reference.metric):
        return
    columns = min(3, len(keys))
    figure, all_axes = panels(-(-len(keys) // columns), columns, 2.6, sharey=True)
    for axes, key in zip(all_axes, keys, strict=False):
        points = [(s.labels[key], s.error) for s in settings if key in s.labels]
        values: list[Any] = list(dict.fromkeys(value for value, _ in points))
        numeric = all(isinstance(value, int | float) for value in values)
        values.sort(key=None if numeric else str)
        if numeric and len(values) > _MOST_TICKS:
            axes.plot(*zip(*points, strict=True), "o", alpha=0.5, markersize=4)
            if 0 < 20 * values[0] < values[-1]:
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
        else:
            places = [values.index(value) for value, _ in points]
            axes.plot(places, [error for _, error in points], "o", alpha=0.5, markersize=4)
            least = [min(error for v, error in points if v == value) for value in values]
            axes.plot(least, "_", color=INK, markersize=18)
            slant = {"rotation": 25, "ha": "right"} if len(str(values)) > 110 / columns else {}
            axes.set_xticks(range(len(values)), [cell(v)[:30] for v in values], **slant)
            axes.set_xlim(-0.6, len(values) - 0.4)
        axes.set_xlabel(key)
    for unused in all_axes[len(keys) :]:
        unused.set_visible(False)
    all_axes[0].set_ylabel(task.metric_title)
    error_scale(all_axes[0])
    caption = "A dot for each setting, averaged over seeds. Bars mark each value's best."
    caption += " Baselines are left out." if len(settings) < len(task.settings) else ""
    yield Plot("Effect of each swept key", caption, figure)


def missing_rate_plots(tasks: list[Task]) -> Iterator[Plot]:
    """The test error of each arm against data.remove.rate, with a plot for each dataset."""
    rate = "data.remove.rate"
    datasets, title = defaultdict(list), f"test {METRIC_TITLES[tasks[0].metric]}"
    is_joined = len({task.series for task in tasks}) > 1
    for task in tasks:
        for arm in task.arms:
            if rate in arm.labels:
                kind = arm.labels.get("data.remove.kind", "")
                varies = set(task.keys) - {*task.tuned, "data.remove.kind"}
                name = task.name(arm, ("data.remove.kind",)) if varies else title
                row = (kind, name, arm.labels[rate])
                rest = {k: v for k, v in task.shared.items() if not k.startswith("data.remove")}
                datasets[
                    f"{task.series * (is_joined and 'data' not in rest)} {describe(rest)}".strip()
                ].append((*row, arm.mean(task.column)))
    for dataset, rows in datasets.items():
        table = pd.DataFrame(rows, columns=["kind", "arm", "rate", "error"])
        arms = sorted(table["arm"].unique())
        figure, all_axes = panels(columns=table["kind"].nunique(), height=3.4, sharey=True)
        for axes, (kind, part) in zip(all_axes, table.groupby("kind"), strict=True):
            for at, arm in enumerate(arms):
                line = part[part["arm"] == arm].groupby("rate")["error"].mean()
                dashes = ["-o", "--s", ":^"][at // len(COLOURS) % 3]
                axes.plot(100 * line.index, line, dashes, label=arm, markersize=4)
            axes.set(title=str(kind), xlabel="values removed, %")
        all_axes[0].set_ylabel(title)
        error_scale(all_axes[0], least_range=4)
        legend(figure, all_axes[0])
        caption = "Every rate is scored on the same true test values."
        yield Plot(f"Error against missing rate {dataset}".strip(), caption, figure)
