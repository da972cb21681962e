"""The report's plots and tables, as Weights & Biases gets them."""

import pandas as pd

from rnn_jax.report.across import across_tasks
from rnn_jax.report.attention_plots import lag_plot
from rnn_jax.report.comparison import comparison_table, find_tasks
from rnn_jax.report.error_plots import forecast_figure
from rnn_jax.report.figures import Plot, style
from rnn_jax.report.page import file_names, plots_by_section
from rnn_jax.report.study import Study
from rnn_jax.store.run import Run
from rnn_jax.tracking.contents import without_folders

_DPI = 70


@style()
def trial_images(run: Run, name: str) -> dict[str, bytes]:
    """PNGs by title."""
    plots: list[Plot] = []
    if run.records[name].tested:
        plots.append(forecast_figure(run.first_predictions(name), name))
    if "attention" in (arrays := run.arrays(name)):
        plots.append(lag_plot({name: [arrays]}))
    for plot in plots:  # finding a layout would take most of an upload's time
        plot.figure.set_layout_engine(None)  # with "none", it would still be drawn twice
        plot.figure.subplots_adjust(0.08, 0.2, 0.98, 0.93, hspace=0.3)
    return {plot.title: plot.image(dpi=_DPI) for plot in plots}


@style()
def study_contents(run: Run, draws: bool) -> tuple[dict[str, pd.DataFrame], dict[str, bytes]]:
    """The tables and PNGs of `rnn-jax report` with its defaults."""
    study = Study([run])
    for record in study.records.values():
        record.labels = without_folders(record.labels)
    tasks = find_tasks(study, (), None)
    tables, across = (
        [comparison_table(study, task) for task in tasks],
        across_tasks(study, tasks, ()),
    )
    frames = {
        "comparison": pd.concat(
            t.assign(task=task.title) for task, t in zip(tasks, tables, strict=True)
        )
    }
    frames |= {"across_datasets": across.with_errors()} if across else {}
    sections = plots_by_section(study, tasks, tables, across) if draws else []
    return frames, {
        name.removesuffix(".pdf"): plot.image()
        for number, plots in enumerate(sections)
        for name, plot in zip(file_names(plots, number), plots, strict=True)
    }
