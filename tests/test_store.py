"""Nothing finished is lost or silently stale."""

import errno
import json
import os
import signal
import time

import pandas as pd
import pytest

import rnn_jax
from rnn_jax.store import provenance
from rnn_jax.store.files import write_atomically
from rnn_jax.store.folder import RunFolder
from tests.helpers import finish, hourly_frame, snapshot, start


def test_the_same_command_keeps_its_results_and_a_wider_one_adds_to_them(train, tmp_path):
    train()
    before = snapshot(tmp_path / "run")
    assert "0 trials" in train() and snapshot(tmp_path / "run") == before
    assert "3 trials" in train("-m", "seed=1,0", "model=gru,naive")
    table = pd.read_csv(tmp_path / "run/results.csv")
    assert (
        table[["trial", "seed", "model"]].iloc[0].tolist() == ["t000", 0, "gru"] and len(table) == 4
    )
    weights = tmp_path / "run/trials/t000/weights.safetensors"
    assert weights.read_bytes() == before[weights]


@pytest.mark.parametrize("change", ["setting", "setting beside a new seed", "data", "code"])
def test_a_stale_trial_is_named_and_left_alone(train, tmp_path, monkeypatch, change):
    path = tmp_path / "own.csv"
    hourly_frame().to_csv(path, index=False)
    arguments = [f"data.path={path}", "model=ridge"]
    train(*arguments)
    before, message = snapshot(tmp_path / "run"), "data.history was 12 and is now 13"
    if change == "data":
        hourly_frame(seed=1).to_csv(path, index=False)
        message = "the data's values or times have changed"
    elif change == "code":
        digest = provenance._own_digest
        monkeypatch.setattr(
            provenance, "_own_digest", lambda f: "" if "baselines" in f else digest(f)
        )
        message = "the code has changed in rnn_jax/models/baselines.py"
    else:
        arguments += ["data.history=13", *(["-m", "seed=1,2"] if "seed" in change else [])]
    assert message in train(*arguments, status=2)
    assert snapshot(tmp_path / "run") == before
    assert len(rnn_jax.load(tmp_path / "run").predict()) == 2


def test_foreign_results_a_busy_folder_and_a_newer_format_are_refused(train, tmp_path):
    with RunFolder(tmp_path / "run").locked():
        assert "Another process" in train(status=2)
    (tmp_path / "run/results.csv").write_text("mine")
    assert "something else" in train(status=2)
    (tmp_path / "run/run.json").write_text(json.dumps({"format": 99}))
    assert "Upgrade" in train(status=2)
    assert (tmp_path / "run/results.csv").read_text() == "mine"


def test_a_full_disk_gives_a_message_and_keeps_the_old_file(train, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "a", "old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            write_atomically(tmp_path / "a", "new")
        assert "Free some disk space" in train(status=1)
    assert (tmp_path / "a").read_text() == "old" and not list(tmp_path.rglob("*.partial"))
    train()


def test_a_sweep_survives_signals_a_kill_and_damaged_files(series_file, tmp_path):
    def command(out):
        settings = "model=gru model.hidden=4 model.dropout=0.1 train.epochs=200 train.patience=null"
        settings += " train.batch=4 data.history=12 engine.workers=2 wandb.mode=disabled"
        settings += " seed=0,1,2,3,4"  # one is left, even if two end before each signal
        return start(
            "train",
            "-m",
            f"data.path={series_file}",
            *settings.split(),
            f"out={tmp_path / out}",
            RNN_JAX_CACHE=str(tmp_path / "cache"),
            JAX_COMPILATION_CACHE_DIR=str(tmp_path / "cache"),
            JAX_PLATFORMS="cpu",
        )

    def progress():
        return {p: p.stat().st_mtime_ns for p in tmp_path.glob("run/trials/*/*.safetensors")}

    finish(command("whole"))
    for number, status in [(signal.SIGTERM, 143), (signal.SIGKILL, -9)]:
        process, before = command("run"), progress()
        while progress() == before and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        finish(process, status)
    for damaged in [
        *tmp_path.glob("cache/jit_train*"),
        *sorted(tmp_path.glob("run/*/*/checkpoint*"))[:1],
    ]:
        damaged.write_bytes(damaged.read_bytes()[:100])
    assert "Warning" not in finish(command("run"))
    tables = [
        pd.read_csv(tmp_path / out / "results.csv").drop(columns="seconds")
        for out in ("run", "whole")
    ]
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    assert all(entry.stat().st_size > 100 for entry in tmp_path.glob("cache/jit_train*"))
