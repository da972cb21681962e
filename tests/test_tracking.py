"""The local store is the record; W&B mirrors it. Real offline runs are read back."""

import http.server
import json
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml

import rnn_jax
from rnn_jax.experiments.executors.watch import watched
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.resources import bundled
from rnn_jax.store.folder import RunFolder
from rnn_jax.tracking.tracker import Tracker
from rnn_jax.training.best import Best
from rnn_jax.training.trial_state import TrialState
from tests.helpers import snapshot, wait_for
from tests.wandb_server import wandb_server


def leet(*arguments):
    command = [sys.executable, "-m", "wandb", "leet", *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


def test_each_trial_is_an_offline_run_when_logged_out(train, series_file, tmp_path):
    tracking = [
        "wandb.mode=auto",
        "wandb.project=study",
        "wandb.tags=a,b",
        "wandb.log_weights=true",
    ]
    prior = "model.reweight.bump=examples.priors.VonMises"
    output = train("-m", "model=gru,tau", "train.lr=0.3", "train.epochs=4", prior, *tracking)
    assert "Weights & Biases (offline)" in output
    runs = {path.name.rpartition("-")[2]: path for path in tmp_path.glob("run/wandb/offline-run-*")}
    assert runs.keys() == {"t000", "t001", "results"}
    for row in pd.read_csv(tmp_path / "run/results.csv").itertuples():
        run = leet("summary", runs[row.trial])
        assert (run["project"], run["state"]) == ("study", "finished")
        config = rnn_jax.load(tmp_path / "run").config(row.trial)
        assert run["config"] == config | {"data": config["data"] | {"path": "load.csv"}}
        curve = [
            r["valid_mse"] for r in leet("history", runs[row.trial], "--keys", "valid_mse")["rows"]
        ]
        assert len(curve) == 4 and run["summary"]["valid_mse"] == pytest.approx(min(curve))
        assert run["summary"]["test_mse"] == pytest.approx(row.test_mse)
    assert run["summary"]["tau"]["nrows"] == run["summary"]["attention_by_lag"]["nrows"] == 13
    assert run["summary"]["log/prior"]["nrows"] == 12
    heights = leet("history", runs["t001"], "--keys", "log/height")["rows"]
    curves = rnn_jax.load(tmp_path / "run").curves("t001")
    assert [row["log/height"] for row in heights] == pytest.approx(curves["log/height"].tolist())
    assert leet("summary", runs["results"])["summary"]["results"]["nrows"] == 2

    logs = [next(path.glob("*.wandb")).read_bytes() for path in runs.values()]
    group = "run-" + json.loads((tmp_path / "run/run.json").read_text())["id"]
    assert all(group.encode() in log for log in logs)
    assert sum(b"weights.safetensors" in log for log in logs) == 2
    a_row = series_file.read_bytes().splitlines()[100]
    assert not any(a_row in content for content in snapshot(tmp_path / "run/wandb").values())


def test_a_server_that_never_answers_does_not_stop_a_run(train, tmp_path, monkeypatch):
    release = threading.Event()

    class Silent(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            release.wait(60)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Silent) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        try:
            output = train("wandb.mode=auto", "wandb.timeout=8")
        finally:
            release.set()
            server.shutdown()
    assert "logged offline" in output
    assert pd.read_csv(tmp_path / "run/results.csv")["status"].tolist() == ["done"]
    assert len(list(tmp_path.glob("run/wandb/offline-run-*"))) == 1


def test_trials_that_were_never_mirrored_are_mirrored_once(train, tmp_path):
    train("model=naive")
    for _ in range(2):
        train("model=naive", "wandb.mode=offline")
        assert len(list(tmp_path.glob("run/wandb/offline-run-*"))) == 1


def test_a_trial_runs_as_wandb_agent_launches_it(cli, series_file, tmp_path, monkeypatch):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    sweep = yaml.safe_load((bundled("sweeps") / "wandb/lstm.yaml").read_text())
    drawn = {
        key: {"value": space.get("values", [space.get("value", space.get("min"))])[-1]}
        for key, space in sweep["parameters"].items()
    }
    drawn |= {"data.path": {"value": str(series_file)}, "train.epochs": {"value": 2}}
    (tmp_path / "drawn.yaml").write_text(yaml.safe_dump(drawn))
    agent = {"SWEEP_ID": "s", "RUN_ID": "chosen", "SWEEP_PARAM_PATH": tmp_path / "drawn.yaml"}
    for name, value in agent.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    monkeypatch.chdir(tmp_path)
    assert sweep["command"] == ["rnn-jax", "train", "${args_no_hyphens}"]
    status, output = cli("train", *create_sweep_command_args({"args": drawn})["args_no_hyphens"])
    assert status == 0, output
    run = leet("summary", *tmp_path.glob("runs/*/wandb/offline-run-*"))
    assert run["run_id"] == "chosen" and run["summary"][sweep["metric"]["name"]] > 0
    assert (run["config"]["model"], run["config"]["model.family"]) == ("lstm", "stacked")
    assert run["config"]["train.clip"] is None


@pytest.fixture
def server(monkeypatch):
    with wandb_server() as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        yield server


def marked(tmp_path):
    markers = sorted(tmp_path.glob("run/**/wandb.json"))
    return {path.parent.name: json.loads(path.read_text())["mode"] for path in markers}


ONLINE = "-m", "model=naive,ridge", "wandb.mode=online"


@pytest.mark.parametrize("refused", ["file_stream", "/upload/", "createRunFiles", "upsertBucket"])
def test_a_refused_upload_is_reported_and_sent_again(train, server, tmp_path, refused):
    server.refusal = lambda path, body: 403 if refused in path + body else None
    output = train(*ONLINE)
    assert "did not receive all of t00" in output and "(online)" not in output
    assert marked(tmp_path) == {}

    server.refusal, server.completed = lambda path, body: None, []
    assert "Weights & Biases (online)" in train(*ONLINE)
    assert sorted(server.completed) == ["results", "t000", "t001"]
    assert marked(tmp_path) == dict.fromkeys(["run", "t000", "t001"], "online")


def test_only_what_did_not_arrive_is_sent_again(train, server):
    for lost in ("t001", "results"):
        server.refusal = lambda path, body, lost=lost: (
            403 if f"{lost}/file_stream" in path else None
        )
        train(*ONLINE)
    server.refusal = lambda path, body: None
    train(*ONLINE)
    assert server.completed == ["t000", "results", "t001", "results"]
    assert "Weights" not in train(*ONLINE)


def test_a_rejected_key_is_named_at_once_and_the_runs_go_up_later(train, server, tmp_path):
    server.refusal = lambda path, body: 401
    output = train(*ONLINE)
    assert "rejected the API key" in output and "does not answer" not in output
    assert set(marked(tmp_path).values()) == {"offline"}
    server.refusal = lambda path, body: None
    train(*ONLINE)
    assert sorted(server.completed) == ["results", "t000", "t001"]
    assert not list(tmp_path.glob("run/wandb/offline-run-*"))


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_several_helpers_share_a_large_sweep(train, server, tmp_path, monkeypatch, mode):
    monkeypatch.setattr("rnn_jax.tracking.tracker.usable_cores", lambda: 4)
    monkeypatch.setattr("rnn_jax.tracking.tracker._TRIALS_A_HELPER", 2)
    finished, owners = Tracker.finished, []

    def once_all_have_started(tracker, name):
        wait_for(lambda: tracker._helpers[1:])
        finished(tracker, name)
        owners.append(tracker._helpers.index(tracker._owner(name)))

    monkeypatch.setattr(Tracker, "finished", once_all_have_started)
    quiet = f"wandb.mode={mode}", "wandb.plots=false"
    output = train("-m", "model=naive", "seed=range(4)", *quiet, small=())
    assert sorted(owners) == [0, 0, 1, 1] and f"Weights & Biases ({mode})" in output
    runs = server.completed + list(tmp_path.glob("run/wandb/offline-run-*"))
    assert len(runs) == len(list(tmp_path.glob("run/**/wandb.json"))) == 5  # with the table's


def test_runs_stream_carry_their_plots_and_tell_nothing_of_the_machine(
    train, server, series_file, tmp_path, monkeypatch
):
    finished = Tracker.finished

    def once_its_curve_has_begun(tracker, name):
        wait_for(lambda: any(name.encode() in body for _, body in server.received))
        finished(tracker, name)

    monkeypatch.setattr(Tracker, "finished", once_its_curve_has_begun)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b.c"]
    monkeypatch.chdir(tmp_path)
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "a", "--allow-empty"], check=True)
    server.stopped = ["t000"]
    output = train("-m", "model=gru,tau", "wandb.mode=online")
    assert sorted(server.completed) == ["results", "t000", "t001"] and "(online)" in output

    sent = b"".join(path.encode() + body for path, body in server.received)
    for wanted in ("learning_rate", "gradient_norm", "steps_per_second", "Attention by lag"):
        assert wanted.encode() in sent
    assert b"1_learning_curves" in sent and b"comparison" in sent and b"\x89PNG" in sent
    assert subprocess.check_output([*git, "rev-parse", "HEAD"]).strip() in sent
    for private in (series_file.parent, tmp_path, f'"{socket.gethostname()}"'):
        assert str(private).encode() not in sent


def test_trials_elsewhere_are_followed_by_their_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr("rnn_jax.experiments.executors.watch.WATCH_SECONDS", 0.01)
    trial, seen = TrialState("t000", None, None), []
    recorder = Recorder(RunFolder(tmp_path), lambda own: seen.append(own.curve))
    recorder.folder.trial("t000").mkdir(parents=True)
    elsewhere = replace(trial, best=Best.initial(np.zeros(2)), curve=[{"train_loss": 2.0}])
    with watched([trial], recorder):
        recorder.save(elsewhere)
        wait_for(lambda: seen)
    assert seen == [elsewhere.curve] and not trial.curve


def test_under_an_agent_a_multirun_has_a_run_for_each_trial(train, tmp_path, monkeypatch):
    (tmp_path / "drawn.yaml").write_text("data.history: {value: 12}")
    agent = {"SWEEP_ID": "s", "RUN_ID": "chosen", "SWEEP_PARAM_PATH": tmp_path / "drawn.yaml"}
    for name, value in agent.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    train("-m", "model=naive,ridge", "wandb.mode=offline")
    runs = {path.name.rpartition("-")[2]: path for path in tmp_path.glob("run/wandb/offline-run-*")}
    assert runs.keys() == {"t000", "t001", "chosen"}
    best = pd.read_csv(tmp_path / "run/results.csv")["valid_mse"].min()
    assert leet("summary", runs["chosen"])["summary"]["valid_mse"] == pytest.approx(best)
