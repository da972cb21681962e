"""Tells from sacct's answers when a Slurm job will run no more.

submitit takes a suspended job for ended, and a pre-empted one for running.
"""

import logging
import subprocess
import time
from collections.abc import Collection
from dataclasses import dataclass, field

log = logging.getLogger(__name__)

_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY"}
_HELD = {"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT", "STOPPED", "SUSPENDED"}
_GOING = {
    *("PENDING", "CONFIGURING", "POWER_UP_NODE", "RUNNING", "RESIZING", "SIGNALING", "UPDATE_DB"),
    *("COMPLETING", "STAGE_OUT", "REQUEUED", "REQUEUE_FED", "EXPEDITING"),
}
# From any other state Slurm may or may not requeue a job, so it must last to count as the end:
# PREEMPTED, NODE_FAIL, TIMEOUT, LAUNCH_FAILED, RECONFIG_FAIL, REVOKED, and any that is new.

_ANSWER_SECONDS = 60
FIRST_PAUSE, LONGEST_PAUSE = 2.0, 30.0  # between questions; accounting is shared by all users


@dataclass
class JobStates:
    timeout: float
    _seen: dict[str, tuple[str, float]] = field(default_factory=dict)  # a state, and since when
    _began: float = field(default_factory=time.monotonic)
    _due: float = 0.0

    def ended(self, jobs: Collection[str]) -> dict[str, str]:
        """Those of the jobs that will run no more, with their states."""
        if (now := time.monotonic()) < self._due or not jobs:
            return {}
        self._due = now + min(max(FIRST_PAUSE, (now - self._began) / 4), LONGEST_PAUSE)
        states, ended = _ask(jobs), {}
        for job in jobs:
            state = states.get(job, "")
            if (is_new := job not in self._seen or self._seen[job][0] != state) and state in _HELD:
                log.info("Job %s is %s. It is awaited; Ctrl-C cancels it.", job, state)
            if is_new:
                self._seen[job] = state, now
            has_lasted = now - self._seen[job][1] > self.timeout
            if has_lasted and not state:
                log.warning("sacct does not know job %s. If it dies, press Ctrl-C.", job)
                self._seen[job] = state, float("inf")
            elif state in _ENDED or (has_lasted and state not in _GOING | _HELD):
                ended[job] = state
        return ended


def _ask(jobs: Collection[str]) -> dict[str, str]:
    """A job is missing if accounting is off, down or behind."""
    arrays = ",".join(sorted({job.partition("_")[0] for job in jobs}))
    command = "sacct --allocations --array --noheader --parsable2 --format=JobID,State --jobs"
    try:
        answer = subprocess.run(
            [*command.split(), arrays], capture_output=True, text=True, timeout=_ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return {}
    rows = (line.partition("|") for line in answer.stdout.splitlines())
    return {job: state.partition(" ")[0] for job, _, state in rows}  # "CANCELLED by 1000"
