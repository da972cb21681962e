"""Writes the report: one self-contained HTML page, with its tables as CSV and LaTeX beside it."""

import base64
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml

from rnn_jax.errors import require
from rnn_jax.evaluation.left_out import describe_left_out
from rnn_jax.evaluation.significance import LEVEL
from rnn_jax.report.attention_plots import attention_plots
from rnn_jax.report.comparison import NEEDS_SEEDS, Task, comparison_table, find_tasks
from rnn_jax.report.error_plots import (
    effects_plot,
    forecast_plot,
    learning_plot,
    missing_rate_plots,
)
from rnn_jax.report.figures import Plot, style
from rnn_jax.report.log_plots import log_plots
from rnn_jax.report.tables import as_csv, as_latex, cells
from rnn_jax.store.exports import Export
from rnn_jax.store.files import read_rows
from rnn_jax.store.results import describe
from rnn_jax.store.run import Run

MOST_ROWS = 50
MOST_PLOTTED_TASKS = 12


def write_report(
    run: Run,
    path: Path | None = None,
    reference: Sequence[str] = (),
    tuned: Sequence[str] | None = None,
) -> Path:
    path = path or run.folder.path / "report.html"
    require(
        path.suffix.lower() in (".html", ".htm")
        and path.resolve() != run.folder.path / "results.html",
        f"out: '{path}' will not do. Name an HTML file, such as report.html; the tables get its "
        "name with .csv and .tex.",
    )
    forms = {"page": path, "table": path.with_suffix(".csv"), "latex": path.with_suffix(".tex")}
    files = {form: Export(place, form) for form, place in forms.items()}
    run.check(*run.records)
    tasks = find_tasks(run, reference, tuned)
    tables = [comparison_table(run, task) for task in tasks]
    with style():
        sections = [
            _section(run, task, table, plotted=at < MOST_PLOTTED_TASKS)
            for at, (task, table) in enumerate(zip(tasks, tables, strict=True))
        ]
        overview = _embedded(missing_rate_plots(tasks))
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    records = run.records.values()
    page = jinja2.Template(template, autoescape=True).render(
        name=run.folder.path.name,
        statuses=Counter(record.status or "unfinished" for record in records),
        devices=sorted({record.device for record in records if record.device}),
        sections=sections,
        overview=overview,
        problems=[(r, describe(r.labels)) for r in records if r.error][:MOST_ROWS],
        level=LEVEL,
        csv=path.with_suffix(".csv").name,
    )
    joined = pd.concat([table.assign(task=t.title) for t, table in zip(tasks, tables, strict=True)])
    files["table"].write(as_csv(joined[["task", *joined.columns.drop("task")]]))
    latex = (f"% {t.title!r}\n{as_latex(table)}" for t, table in zip(tasks, tables, strict=True))
    files["latex"].write("\n".join(latex))
    files["page"].write(page)
    return path


def _section(run: Run, task: Task, table: pd.DataFrame, plotted: bool) -> dict[str, Any]:
    best = task.arms[0]
    makers = (forecast_plot, learning_plot, effects_plot, attention_plots, log_plots)
    by_step = pd.DataFrame(read_rows(run.scored(best.best.name) / "metrics_by_step.csv"))
    return {
        "title": task.title,
        "best": task.name(best),
        "metric": best.metric,
        "trial": best.best.name,
        "reference": task.name(task.reference),
        "verdicts": Counter(table["verdict"]),
        "test_mse": best.mean("test_mse"),
        "naive_mse": best.mean("naive_test_mse"),
        "tuned": [key for key in task.tuned if key in task.keys],
        "needs_seeds": (table["verdict"] == NEEDS_SEEDS).sum(),
        "left_out": describe_left_out(best.best.left_out),
        "table": cells(table.head(MOST_ROWS).dropna(axis=1, how="all")),
        "hidden_rows": max(0, len(table) - MOST_ROWS),
        "by_step": cells(by_step.astype({"step": int})),
        "config": yaml.safe_dump(run.config(best.best.name), sort_keys=False, allow_unicode=True),
        "plots": _embedded(plot for make in makers if plotted for plot in make(run, task)),
    }


def _embedded(plots: Iterable[Plot]) -> list[dict[str, str]]:
    return [
        {"title": p.title, "caption": p.caption, "png": base64.b64encode(p.image()).decode()}
        for p in plots
    ]
