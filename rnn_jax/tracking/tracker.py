"""Mirrors a run folder to Weights & Biases from helper processes, which never hold up a run."""

import json
import logging
import os
import queue
import subprocess
import sys
import threading
import time
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rnn_jax.config.run import WandbConfig
from rnn_jax.errors import listing
from rnn_jax.resources import usable_cores
from rnn_jax.store.folder import RunFolder

log = logging.getLogger(__name__)

MARKER = "wandb.json"  # in the folder of a trial, or of a results table, that has been mirrored
LOG, SPEED = "wandb.log", "steps_per_second"
_SECONDS_AFTER_INTERRUPT = 1.0
_TRIALS_A_HELPER, _MOST_HELPERS = 32, 6

_spare: list[subprocess.Popen[str]] = []


def is_mirrored(folder: Path, mode: str) -> bool:
    """An offline copy will do only for as long as W&B is offline."""
    try:
        return json.loads((folder / MARKER).read_bytes())["mode"] in ("online", mode)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False


@contextmanager
def head_start(config: WandbConfig) -> Iterator[None]:
    """Starts the helper's process early, so that it imports W&B while this one imports JAX."""
    if config.mode != "disabled":
        _spare.append(_start_process())
    try:
        yield
    finally:
        while _spare:
            with _spare.pop() as unused:
                unused.kill()


def _start_process() -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "rnn_jax.tracking.helper"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # until it knows its folder
        env={"WANDB_ERROR_REPORTING": "false", **os.environ},
        text=True,
        start_new_session=True,  # no terminal to prompt on, and no Ctrl-C of its own
    )


class Tracker:
    def __init__(self, folder: RunFolder, config: WandbConfig, trains_here: bool) -> None:
        self._folder, self._config, self._trains_here = folder, config, trains_here
        self._sent: Counter[str] = Counter()  # epochs
        self._finished: list[str] = []
        self._ended = 0
        self._helpers: list[_Helper] = []  # the first one also sends the results table
        self._owners: dict[str, _Helper] = {}  # by trial
        self._trials = 0

    def start(self, trials: int) -> None:
        """Connects now, so that a rejected key is reported before training rather than after."""
        self._trials = trials
        self._started()

    def progressed(self, name: str, curve: Sequence[Any], speed: float) -> None:
        if self._started() and (helper := self._owner(name)).mode != "offline":
            for at in range(self._sent[name], len(curve)):
                self._sent[name] = at + 1
                helper.send({"trial": name, "epoch": at + 1, **curve[at], SPEED: speed})

    def finished(self, name: str) -> None:
        self._ended += 1
        if self._is_unmirrored(name) and self._started():
            self._owner(name).send({"trial": name})
            self._finished.append(name)

    def close(self, finished: bool) -> None:
        """Waits while the helpers make progress. If one is stuck online, the rest goes offline."""
        if finished and self._ended > 1 and not is_mirrored(self._folder.path, self._config.mode):
            self._started()
        if not self._helpers:
            return
        with _Helper.starting:
            self._trials = 0
        helpers = self._helpers
        if not finished:
            for helper in helpers:
                helper.end()
            for helper in helpers:
                helper.wait(_SECONDS_AFTER_INTERRUPT, renews=False)
            return
        self._wait_for_uploads()
        if not all(own.succeeded for own in helpers) and helpers[0].mode != "offline":
            log.warning("Weights & Biases does not answer, so the rest is logged offline.")
            helpers = [_Helper(self._folder, replace(self._config, mode="offline"))]
            for name in filter(self._is_unmirrored, self._finished):
                helpers[0].send({"trial": name})
            helpers[0].end(table=True)
            helpers[0].wait(max(self._config.timeout, WandbConfig.timeout))
        if not all(own.succeeded for own in helpers):
            log.warning("Logging to Weights & Biases failed; see %s", helpers[0].log_path)
        elif lost := dict(ChainMap(*(own.lost for own in helpers))):
            log.warning(
                "Weights & Biases did not receive all of %s (%s). The run folder has everything, "
                "and the same command sends them again. See %s",
                listing(lost),
                next(iter(lost.values())),
                helpers[0].log_path,
            )
        elif helpers[0].mode != "disabled":
            log.info("Weights & Biases (%s): %s", helpers[0].mode, helpers[0].where)

    def _wait_for_uploads(self) -> None:
        first, *others = self._helpers
        with tqdm(
            desc="Uploading",
            total=len(self._finished),
            unit="trial",
            delay=1,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            disable=first.mode != "online" or not log.isEnabledFor(logging.INFO),
        ) as bar:

            def show() -> None:
                bar.update(sum(own.mirrored for own in self._helpers) - bar.n)

            for helper in others:
                helper.end()
            for helper in others:
                helper.wait(self._config.timeout, meanwhile=show)
            first.end(table=True)  # a trial that ended later would outdate the table
            first.wait(self._config.timeout, meanwhile=show)

    def _is_unmirrored(self, name: str) -> bool:
        return not is_mirrored(self._folder.trial(name), self._config.mode)

    def _started(self) -> bool:
        with _Helper.starting:
            if not self._helpers and self._config.mode != "disabled":
                self._add_helper(self._config, self._add_helpers)
        return bool(self._helpers)

    def _add_helpers(self, mode: Any) -> None:
        """Hundreds of trials may end at once. Each takes 20 ms or, with its plots, 100 ms."""
        cores = {"online": usable_cores(), "offline": usable_cores() // 2}.get(mode, 1)
        with _Helper.starting:
            while len(self._helpers) < min(self._trials // _TRIALS_A_HELPER, cores, _MOST_HELPERS):
                self._add_helper(replace(self._config, mode=mode))

    def _add_helper(
        self, config: WandbConfig, on_mode: Callable[[str], None] | None = None
    ) -> None:
        (helper := _Helper(self._folder, config, on_mode)).send({"trains_here": self._trains_here})
        self._helpers.append(helper)

    def _owner(self, name: str) -> "_Helper":
        return self._owners.setdefault(name, self._helpers[len(self._owners) % len(self._helpers)])


class _Helper:
    """`python -m rnn_jax.tracking.helper`, spoken to in lines of JSON."""

    starting = threading.Lock()

    def __init__(
        self, folder: RunFolder, config: WandbConfig, on_mode: Callable[[str], None] | None = None
    ) -> None:
        self._on_mode = on_mode
        self.mode, self.where, self.succeeded = "", str(folder.path / "wandb"), False
        self.mirrored = 0  # trials
        self.lost: dict[str, str] = {}  # what did not arrive, and why
        self.log_path = folder.path / LOG
        self._process = _spare.pop() if _spare else _start_process()
        self._messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._heard, self._ended = time.monotonic(), threading.Event()
        self.send({"folder": str(folder.path), **asdict(config)})
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True).start()

    def send(self, message: dict[str, Any]) -> None:
        self._messages.put(message)

    def end(self, table: bool = False) -> None:
        self.send({"end": table})
        self._asked_to_end = time.monotonic()

    def wait(
        self, patience: float, renews: bool = True, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Allows it `patience` seconds from `end`. Each answer `renews` them."""
        try:
            while not self._ended.wait(0.02):
                meanwhile()
                if time.monotonic() - max(self._asked_to_end, self._heard * renews) > patience:
                    break
        finally:
            self._process.kill()
            self._process.wait()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            message: dict[str, Any] = {}
            while "end" not in message:
                message = self._messages.get()
                print(json.dumps(message), file=pipe, flush=True)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in pipe:
                answer = json.loads(line)
                self._heard = time.monotonic()
                self.mode = answer.get("mode", self.mode)
                if "mode" in answer and self._on_mode:
                    self._on_mode(self.mode)
                self.where = answer.get("url") or self.where
                if answer.get("warning"):
                    log.warning("%s", answer["warning"])
                self.mirrored += answer.get("finished", False)
                if "lost" in answer:
                    self.lost[answer["lost"]] = answer["cause"]
                self.succeeded = answer.get("ended", False)
                if self.succeeded:
                    break
        self._ended.set()
