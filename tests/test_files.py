"""No file of the user's is overwritten, and a damaged run folder gets a message."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from tests import format_1_inputs
from tests.helpers import hourly_frame, snapshot


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("report run out=load.html", "load.csv"),
        ("report run out=load.html", "load.tex"),
        ("report run out=load.html", "load.html"),
        ("report run", "run/report.csv"),
        ("forecast run out=load.csv", "load.csv"),
        ("forecast run out=load.parquet", "load.parquet"),
        ("forecast run out=next.csv plot=load.png", "load.png"),
        ("forecast run plot=load.svg", "load.svg"),
        ("inspect plot=load.pdf", "load.pdf"),
        ("backtest run", "run/backtests/t000_4_folds_stride_1.csv"),
    ],
)
def test_only_our_own_unedited_files_are_replaced(
    train, cli, tmp_path, monkeypatch, arguments, name
):
    monkeypatch.chdir(tmp_path)
    train("model=naive")
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(
        hourly_frame().to_parquet() if "parquet" in name else b"time,load\n1,2\n"
    )
    before = snapshot(tmp_path)
    status, output = cli(*arguments.split())
    assert status == 2 and name in output and snapshot(tmp_path) == before

    Path(name).unlink()
    assert cli(*arguments.split())[0] == 0
    shutil.rmtree(Path(os.environ["RNN_JAX_CACHE"], "written"))
    assert cli(*arguments.split())[0] == 0  # its form says that it is ours
    Path(name).write_bytes(edited := Path(name).read_bytes() + b"my note\n")
    assert cli(*arguments.split())[0] == 2 and Path(name).read_bytes() == edited


def test_python_keeps_the_users_files_too(tmp_path):
    (tmp_path / "load.csv").write_text("mine")
    run = rnn_jax.fit(hourly_frame(), model="naive")
    for name in ("load.html", "load.csv"):
        with pytest.raises(rnn_jax.InputError, match=r"load\.csv"):
            run.report(tmp_path / name)
    assert snapshot(tmp_path) == {tmp_path / "load.csv": b"mine"}


@pytest.mark.parametrize("name", ["wandb.log", "run.json", "cluster"])
def test_training_keeps_the_files_in_a_folder_of_the_users(train, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text('{"format": 1}')
    output = train(status=2)
    assert name in output and "delete" not in output and len(snapshot(tmp_path)) == 1


def test_any_missing_empty_or_cut_file_gets_a_message_from_every_command(train, cli, tmp_path):
    train()
    folder = tmp_path / "run"
    files = [folder / "run.json", *(folder / "trials/t000").iterdir()]
    assert len(files) == 10
    for path in files:
        whole = path.read_bytes()
        at_a_line = whole[: whole.rfind(b"\n", 0, -1) + 1][:-1] + b"\n"
        for content in (None, b"", whole[: len(whole) // 2], at_a_line, b"\xff" * 99, b"[]"):
            path.unlink(missing_ok=True) if content is None else path.write_bytes(content)
            before = snapshot(folder)
            outputs = [train(status=2)]
            for command in ("report", "forecast", "backtest"):
                status, output = cli(command, folder)
                assert status == 2, (path.name, command, content)
                outputs.append(output)
            assert all(path.name in output for output in outputs) and snapshot(folder) == before
        path.write_bytes(whole)
    assert cli("report", folder)[0] == 0


@pytest.mark.parametrize("name", ["predictions.parquet", "analysis.safetensors"])
def test_a_changed_byte_is_noticed(train, cli, tmp_path, name):
    train("model=naive")
    content = bytearray((path := tmp_path / "run/trials/t000" / name).read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    status, output = cli("report", tmp_path / "run")
    assert status == 2 and name in output


def test_a_moved_data_file_can_be_named_again(train, cli, tmp_path):
    old, new, other, run = (tmp_path / name for name in ("a.csv", "b.csv", "c.csv", "run"))
    hourly_frame().to_csv(old, index=False)
    hourly_frame(seed=1).to_csv(other, index=False)
    train(f"data.path={old}", "model=ridge")
    old.rename(new)
    for command in (["forecast", run], ["backtest", run, "refit=true"]):
        status, output = cli(*command)
        assert status == 2 and "Add data.path=" in output
        assert cli(*command, f"data.path={new}")[0] == 0
    assert "data has changed" in cli("backtest", run, f"data.path={other}")[1]
    assert len(rnn_jax.load(run).backtest(refit=True, path=new).scores) == 5
    assert "0 trials" in train(f"data.path={new}", "model=ridge")
    assert cli("forecast", run)[0] == 0


def test_a_closed_pipe_ends_quietly_and_loses_no_training(series_file, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)

    def run(*arguments, stderr=subprocess.PIPE):
        command = [sys.executable, "-m", "rnn_jax", *map(str, arguments)]
        return subprocess.run(command, stdout=writer, stderr=stderr, timeout=200)

    settings = f"data.path={series_file}", "model=ridge", "wandb.mode=disabled"
    assert run("train", *settings, f"out={tmp_path}", stderr=writer).returncode == 141
    assert rnn_jax.load(tmp_path).results["status"].tolist() == ["done"]
    for arguments in (["--help"], ["backtest", tmp_path]):
        ended = run(*arguments)
        assert (ended.returncode, ended.stderr) == (141, b"")
    os.close(writer)


@pytest.fixture
def format_1(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_format_1_forecasts_as_it_did(format_1):
    before, expected = snapshot(format_1), pd.read_csv(format_1 / "forecasts.csv")
    for (folder, trial), rows in expected.groupby(["run", "trial"]):
        got = rnn_jax.load(format_1 / folder).predict(format_1_inputs.panel(), trial)
        columns = got.filter(regex="forecast|^q").columns
        np.testing.assert_allclose(got[columns], rows[columns], rtol=1e-4)
    assert len(expected) == 7 * 6 and snapshot(format_1) == before


def test_format_1_is_reported_and_backtested(format_1, cli):
    assert cli("report", format_1 / "run")[0] == 0  # over the report that the release wrote
    table, run = pd.read_csv(format_1 / "run/report.csv"), rnn_jax.load(format_1 / "run")
    middle = (table["ratio_low"] * table["ratio_high"]) ** 0.5
    np.testing.assert_allclose(middle[1:], table["ratio"][1:], rtol=1e-5)
    refitted = run.backtest(format_1_inputs.panel(), folds=2, refit=True, trial="t000")
    assert refitted.predictions["origin"].tolist() == run.predictions("t000")["origin"].tolist()


def test_format_1_trials_are_set_aside_before_the_folder_is_continued(format_1):
    def continued(**more):
        settings = {**format_1_inputs.SETTINGS, "out": format_1 / "run", **more}
        grid = {"model": ["ridge", "gru", "periodic"], "seed": [0]}
        return rnn_jax.sweep(format_1_inputs.panel(), grid, {**settings, "model.members": 2})

    with pytest.raises(rnn_jax.InputError, match=r"earlier release.*stale=retrain"):
        continued()
    assert list(continued(stale="retrain").records) == ["t006", "t007", "t008"]
    old = rnn_jax.load(format_1 / "run/stale/1")
    assert len(old.results) == 6 and old.config()["data"]["split_by"] == "series"


def test_every_model_of_format_1_opens_reports_and_forecasts_as_it_did(format_1, cli):
    expected = pd.read_csv(format_1 / "daily_forecasts.csv")
    for (folder, trial), rows in expected.groupby(["run", "trial"]):
        got = rnn_jax.load(format_1 / folder).predict(format_1_inputs.daily(), trial)
        columns = got.filter(regex="forecast|^q").columns
        assert len(columns) == rows.filter(regex="forecast|^q").notna().sum(axis=1).iloc[0]
        np.testing.assert_allclose(got[columns], rows[columns], rtol=1e-5)
    assert len(expected) == 2 * (13 + 4 + 2) and cli("report", format_1 / "models")[0] == 0
    verdicts = pd.read_csv(format_1 / "models/report.csv").set_index("model")["verdict"]
    assert verdicts["ridge"] == "reference" and verdicts["gru"] == "more seeds needed"
    assert verdicts["naive"] == "not significant"  # it needs no seeds
    with pytest.raises(rnn_jax.InputError, match="an earlier release"):
        rnn_jax.load(format_1 / "models").predictions(part="valid")
