"""Every state that Slurm documents, through stand-ins for its commands."""

import logging
import os
import sys
import time

import pytest

from rnn_jax.experiments.executors import slurm, slurm_states

# sacct gives the next of the states at each call, and keeps the last. At RUN, the job really runs.
STAND_INS = {
    "sbatch": "echo Submitted batch job 7",
    "srun": "true",
    "scancel": 'echo "$@" >> cancelled',
    "sacct": """state=$(head -1 states)
[ "$(wc -l < states)" -gt 1 ] && tail -n +2 states > rest && mv rest states
[ "$state" = DOWN ] && exit 1
if [ "$state" = RUN ]; then
  SLURM_JOB_ID=7 SUBMITIT_EXECUTOR=slurm PYTHON -m submitit.core._submit run/cluster >&2
  state=COMPLETED
fi
echo "7|$state"
""".replace("PYTHON", f"'{sys.executable}'"),
}
ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED OUT_OF_MEMORY"
MAY_BE_REQUEUED = "PREEMPTED NODE_FAIL TIMEOUT LAUNCH_FAILED RECONFIG_FAIL REVOKED"
HELD = "SUSPENDED STOPPED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT"
GOING = "PENDING RUNNING COMPLETING CONFIGURING POWER_UP_NODE REQUEUED REQUEUE_FED RESIZING"
GOING += " SIGNALING STAGE_OUT UPDATE_DB EXPEDITING"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm_states, "FIRST_PAUSE", 0)
    monkeypatch.setattr(slurm_states, "LONGEST_PAUSE", 0)
    monkeypatch.setattr(slurm, "_POLL_SECONDS", 0.01)
    return lambda *states: (tmp_path / "states").write_text("\n".join([*states, ""]))


@pytest.mark.parametrize("state", f"{ENDED} {MAY_BE_REQUEUED} {HELD} {GOING} DOWN".split())
def test_a_state_ends_a_job_at_once_or_if_it_lasts_or_never(cluster, state, caplog):
    cluster(state)
    states = slurm_states.JobStates(timeout=0.01)
    with caplog.at_level(logging.INFO):
        at_once = states.ended(["7"])
        time.sleep(0.02)
        later = states.ended(["7"])
    assert bool(at_once) == (state in ENDED.split())
    assert bool(later) == (state in f"{ENDED} {MAY_BE_REQUEUED}".split())
    assert caplog.text.count("It is awaited") == (state in HELD.split())
    assert ("sacct does not know" in caplog.text) == (state == "DOWN")


def test_a_job_that_is_suspended_and_pre_empted_on_its_way_gives_its_result(
    cluster, train, tmp_path
):
    cluster("DOWN", "PENDING", "RUNNING", "SUSPENDED", "PREEMPTED", "REQUEUED", "NODE_FAIL", "RUN")
    output = train("model=ridge", "cluster.executor=slurm", small=())
    assert "Job 7 is SUSPENDED" in output and "rank" in output
    assert not (tmp_path / "cancelled").exists()


@pytest.mark.parametrize("state", ["PREEMPTED", "CANCELLED by 1000"])
def test_a_job_that_will_not_come_back_gets_a_message(cluster, train, tmp_path, state):
    cluster("RUNNING", state)
    output = train("cluster.executor=slurm", "cluster.timeout=1", status=1)
    assert f"Job 7 did not finish. It ended as {state.split()[0]};" in output
    assert (tmp_path / "cancelled").read_text() == "7\n"


def test_ctrl_c_cancels_a_suspended_job(cluster, train, tmp_path):
    cluster("SUSPENDED")
    with (tmp_path / "sacct").open("a") as sacct:
        sacct.write(f"[ -e asked ] || kill -INT {os.getpid()}\ntouch asked\n")
    assert "Stopped" in train("cluster.executor=slurm", status=130)
    assert (tmp_path / "cancelled").read_text() == "7\n"
