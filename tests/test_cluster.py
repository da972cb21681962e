"""Sweeps in other processes give the results of a local one, and never write behind its back."""

import os
import re
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest

from rnn_jax.config.run import EngineConfig
from rnn_jax.experiments.executors.worker import Assignment, Worker
from rnn_jax.store.folder import RunFolder
from rnn_jax.store.workers import Workers
from tests.helpers import finish, hourly_frame, snapshot, start, wait_for

SMALL = "model.hidden=4 model.depth=1 data.history=12 data.horizon=2 wandb.mode=disabled"


def results(folder):
    return pd.read_csv(folder / "results.csv").drop(columns="seconds")


def test_a_job_for_each_population_gives_the_local_results(train, tmp_path):
    sweep = ["-m", "model=gru,ridge", "seed=0,1"]
    train(*sweep)
    output = train(*sweep, "cluster.executor=local", f"out={tmp_path / 'jobs'}")
    pd.testing.assert_frame_equal(results(tmp_path / "run"), results(tmp_path / "jobs"))
    assert len(re.findall(r"\d+", " ".join(re.findall("Submitted: (.*)", output)))) == 2
    assert not list(tmp_path.rglob("*.pkl"))


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_a_pre_empted_job_is_requeued_and_ctrl_c_stops_it(series_file, tmp_path):
    command = f"train data.path={series_file} model=gru {SMALL} train.epochs=100000"
    command += f" train.patience=null cluster.executor=local out={tmp_path}"
    process, checkpoint = start(*command.split()), tmp_path / "trials/t000/checkpoint.safetensors"
    try:
        wait_for(checkpoint.exists)
        (log,) = tmp_path.glob("cluster/*_log.out")
        controller = log.name.partition("_")[0]  # a local job's id is its process id
        worker = Path(f"/proc/{controller}/task/{controller}/children").read_text()
        os.kill(int(worker), signal.SIGUSR2)
        wait_for(lambda: log.read_text().count("Starting with") == 2)
        saved = checkpoint.stat().st_mtime_ns
        wait_for(lambda: checkpoint.stat().st_mtime_ns > saved)
    finally:
        process.send_signal(signal.SIGINT)
    assert "Stopped" in finish(process, 130)
    assert "Requeued job" in log.read_text() and not Workers(tmp_path).are_working()


@pytest.fixture
def unfinished(train, tmp_path):
    """A planned trial that is yet to run, and an assignment to run it."""
    hourly_frame().to_csv(tmp_path / "own.csv", index=False)
    train("model=ridge", f"data.path={tmp_path / 'own.csv'}")
    folder = RunFolder(tmp_path / "run")
    record = folder.record("t000")
    record.status = None
    folder.write_record(record)
    return Assignment(str(folder.path), Workers(folder.path).admit(), [("t000", None, False)], [])


def test_a_job_that_outlives_its_command_blocks_the_next_or_does_nothing(
    train, unfinished, tmp_path
):
    with Workers(tmp_path / "run").working("t000"):
        assert "still training" in train(status=2)
    with RunFolder(tmp_path / "run").locked():
        before = snapshot(tmp_path / "run/trials")
        assert "stopped" in Worker(EngineConfig()).run(unfinished)
        assert snapshot(tmp_path / "run/trials") == before


def test_a_job_refuses_data_that_changed_while_it_was_queued(unfinished, tmp_path):
    hourly_frame(seed=1).to_csv(tmp_path / "own.csv", index=False)
    assert "not those that t000 was planned with" in Worker(EngineConfig()).run(unfinished)
    assert RunFolder(tmp_path / "run").record("t000").status is None


def test_slurm_without_sbatch_gets_a_message(train, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "login node" in train("cluster.executor=slurm", status=2)
