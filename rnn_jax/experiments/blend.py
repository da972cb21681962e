"""Blends stored trials, with shares decided on validation."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from rnn_jax.config.part import written
from rnn_jax.config.trial import Trial
from rnn_jax.data.problem import Part, Problem
from rnn_jax.errors import require
from rnn_jax.evaluation.blending import aligned, blended
from rnn_jax.evaluation.ensemble import SHARES, shares_for
from rnn_jax.evaluation.finishing import Finished, chunks_of
from rnn_jax.evaluation.metrics import Scorer
from rnn_jax.evaluation.predictions import quantile_columns
from rnn_jax.experiments.recompute import Predictions
from rnn_jax.experiments.results import Results
from rnn_jax.models.blend import Blend, can_anchor
from rnn_jax.store.files import config_text, csv_text, write_atomically
from rnn_jax.store.folder import Record, RunFolder, new_folder
from rnn_jax.store.results import ranked, results_table
from rnn_jax.store.run import Run
from rnn_jax.store.trials import stored_trial


def write_blend(
    folder: RunFolder, record: Record, trial: Trial, problem: Problem, predictions: Predictions
) -> None:
    """Scores and stores the blend of `record.members`, which `predictions` reads."""
    model = trial.model
    assert isinstance(model, Blend)
    members = [predictions.run.records[name] for name in record.members]
    if lost := [member.name for member in members if not member.has_results]:
        record.status, record.error = "failed", f"Its member {lost[0]} has no results."
        folder.write_record(record)
        return

    def forecasts(part: Part) -> list[pd.DataFrame]:
        return aligned([predictions(member.name, part) for member in members], model.anchored)

    valid, scorer = forecasts("valid"), Scorer.of(problem, "valid")
    points = (rows["forecast"].to_numpy().reshape(scorer.actual.shape) for rows in valid)
    shares = shares_for(np.stack([scorer.errors(point) for point in points]))

    def finished(part: Part) -> Iterator[Finished]:
        rows = blended(valid if part == "valid" else forecasts(part), shares)
        return _in_chunks(rows, problem, part)

    record.status, record.error, record.device = "done", None, members[0].device
    record.seconds = round(sum(member.seconds or 0 for member in members), 3)
    Results(problem).write_scored(folder.trial(record.name), record, finished, {SHARES: shares}, {})
    folder.write_record(record)


def blend_trials(
    run: Run, names: Sequence[str], out: Path, frame: pd.DataFrame | None, path: str | None
) -> None:
    """Into a new run folder. Without names, it takes each model's best.

    `frame` or `path` is the training data.
    """
    out, predictions = new_folder(out).absolute(), Predictions(run, frame, path)
    models = {
        member.name: stored_trial(member.name, run.config(member.name), to_train=False).model
        for member in _members(run, names)
    }
    members = [run.records[n] for n in sorted(models, key=lambda n: not can_anchor(models[n]))]
    job, model = predictions.job(members[0].name), Blend.of([models[m.name] for m in members])
    trial = Trial(data=job.trial.data, model=model)

    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".blend_", dir=out.parent) as unfinished:
        folder = RunFolder(Path(unfinished, out.name))
        records = [_copied(member, run, folder) for member in members]
        record = _blend_record(members, f"t{folder.last_number() + 1:03}")
        (place := folder.trial(record.name)).mkdir()
        write_atomically(place / "config.yaml", config_text(written(trial)))
        write_blend(folder, record, trial, job.problem, predictions)
        write_atomically(folder.path / "results.csv", csv_text(*results_table([*records, record])))
        folder.write_manifest(id=uuid.uuid4().hex[:8], name=out.name, search={}, is_blend=True)
        folder.path.replace(out)


def _members(run: Run, names: Sequence[str]) -> list[Record]:
    members = [run.records[own] for name in names for own in run.members(name)]
    if not members:
        best: dict[str, Record] = {}
        for setting in ranked(run.records.values())[run.records[run.best].task]:
            best.setdefault(run.config(setting.best.name)["model"]["name"], setting.best)
        members = [record for record in best.values() if not record.members]
    members = list({member.name: member for member in members}.values())
    require(len(members) > 1, "A blend needs two trials. Sweep several models, or list trials.")
    require(
        len({member.task for member in members}) == 1,
        "These trials have different targets. List trials with the same task in results.csv.",
    )
    for member in members:
        run.check_part(member.name, "valid")
    return members


def _copied(member: Record, run: Run, folder: RunFolder) -> Record:
    shutil.copytree(run.folder.trial(member.name), folder.trial(member.name))
    record = replace(
        member, labels={"model": run.config(member.name)["model"]["name"]} | member.labels
    )
    folder.write_record(record)
    return record


def _blend_record(members: list[Record], name: str) -> Record:
    first, metrics = members[0], {member.metric for member in members}
    record = Record(name, {"model": Blend.name}, first.task, first.data_checksum, {})
    record.metric = first.metric if len(metrics) == 1 else "mse"
    record.seeded, record.tested = any(member.seeded for member in members), first.tested
    record.members = [member.name for member in members]
    return record


def _in_chunks(rows: pd.DataFrame, problem: Problem, part: Part) -> Iterator[Finished]:
    point, *quantiles = (
        rows[name].to_numpy().reshape(-1, problem.spec.horizon, problem.spec.targets)
        for name in ["forecast", *quantile_columns(rows)]
    )
    levels = [float(name[1:]) for name in quantile_columns(rows)]
    for some in chunks_of(problem, part):
        yield Finished(
            point[some], {q: own[some] for q, own in zip(levels, quantiles, strict=True)}
        )
