"""The folder of a run or a sweep: its manifest, its lock, and a record for each trial."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from rnn_jax.errors import InputError, require
from rnn_jax.store.files import damaged, read_config, read_json, read_rows, write_json
from rnn_jax.store.migration import config_from_format_1, seeded_in_format_1
from rnn_jax.store.workers import Workers

FORMAT = 2
CHECKPOINT, INITIAL_WEIGHTS = "checkpoint.safetensors", "initial.safetensors"
INITIAL = "the weights that it starts from"  # the key of their digest in `Record.code`

_OWN_NAMES = ("results.csv", "trials", "stale", "cluster", "backtests", "wandb.log", "wandb.json")


@dataclass
class Record:
    """trial.json. It is written last, so a trial with a status has all its other files."""

    name: str
    labels: dict[str, Any]  # the swept keys
    task: str  # equal for trials that are scored on the same targets
    data_checksum: str
    code: dict[str, str]
    metric: str = "mse"  # train.metric
    seeded: bool = True  # the seed changes its result
    tested: bool = True  # its data has a test part
    forecast_bytes: int = 0  # an estimate
    keeps_forecasts: bool = True  # they fit within the run's forecasts_gb
    status: str | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    epochs: int | None = None
    best_epoch: int | None = None
    steps: int | None = None
    seconds: float | None = None  # of training; trials that train at once share theirs
    compile_seconds: float | None = None
    device: str | None = None
    precision: str | None = None
    error: str | None = None
    left_out: dict[str, Any] = field(default_factory=dict)  # see `evaluation.left_out`
    members: list[str] = field(default_factory=list)  # of a blend

    @property
    def is_network(self) -> bool:
        """It is known once the trial has results."""
        return self.epochs is not None

    @property
    def is_settled(self) -> bool:
        """It has ended, and will not be tried again."""
        return self.status not in (None, "failed")

    @property
    def validation_error(self) -> float | None:
        return self.metrics.get(f"valid_{self.metric}")

    @property
    def has_results(self) -> bool:
        return self.status in ("done", "stopped")


def new_folder(path: str | Path) -> Path:
    path = Path(path).expanduser()
    require(
        not path.exists() or (path.is_dir() and not any(path.iterdir())),
        f"{path} already holds something. Name a new folder.",
    )
    return path


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    require(folder.is_dir() or not folder.exists(), f"out: {folder} is a file. Name a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another process is training into {folder}. Wait for it, or set another out."
        ) from None
    try:
        yield
    finally:
        lock.release()


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        require(
            folder.manifest() is not None,
            f"'{path}' is not a run folder: it has no run.json. "
            "Give the folder that `rnn-jax train` named as its output.",
        )
        return folder

    def manifest(self) -> dict[str, Any] | None:
        path = self.path / "run.json"
        if not path.is_file():
            return None
        manifest = read_json(path)
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
            raise damaged(path)
        require(
            manifest["format"] <= FORMAT,
            f"{self.path} has format {manifest['format']}, but this rnn_jax reads up to {FORMAT}. "
            "Upgrade rnn_jax.",
        )
        if not {"id", "name", "search"} <= manifest.keys():
            raise damaged(path)
        return manifest

    @cached_property
    def format(self) -> int:
        return (self.manifest() or {}).get("format", FORMAT)

    def write_manifest(self, **content: Any) -> None:
        write_json(self.path / "run.json", {**content, "format": FORMAT})
        self.format = FORMAT

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder, and keeps other processes from training into it."""
        taken = [name for name in _OWN_NAMES if (self.path / name).exists()]
        require(
            self.manifest() or not taken,
            f"out: {self.path} has no run.json, so its {', '.join(taken)} may be something else's "
            "and would be overwritten. Name another folder, or restore run.json.",
        )
        with exclusive(self.path):
            workers = Workers(self.path)
            if not workers.are_working():
                workers.dismiss()  # jobs of a killed command may still be queued
            require(
                not workers.are_working(),
                f"Jobs of an earlier command are still training into {self.path}. "
                "Wait for them or cancel them, then run this command again.",
            )
            yield

    def trial(self, name: str) -> Path:
        return self.path / "trials" / name

    def records(self) -> dict[str, Record]:
        names = [path.name for path in self._trial_folders("trials")]
        return {name: self.record(name) for name in sorted(names, key=lambda n: int(n[1:]))}

    def record(self, name: str) -> Record:
        path = self.trial(name) / "trial.json"
        try:
            record = Record(name=name, **read_json(path))
        except TypeError as error:
            raise damaged(path) from error
        parts = record.labels, record.code, record.metrics, record.left_out
        if not all(isinstance(part, dict) for part in parts) or (
            record.has_results and record.tested and not record.metrics
        ):
            raise damaged(path)
        if self.format == 1:
            record.seeded = seeded_in_format_1(self.config(name))
        return record

    def last_number(self) -> int:
        """A name is never used twice, so that it means one result here, in notes and in W&B."""
        used = [*self._trial_folders("trials"), *self._trial_folders("stale/*/trials")]
        return max((int(path.name[1:]) for path in used), default=-1)

    def set_aside(self, names: list[str]) -> Path:
        """Moves trials into a run folder of their own, which opens like any other."""
        place = next(p for n in count(1) if not (p := self.path / "stale" / str(n)).exists())
        (place / "trials").mkdir(parents=True)
        write_json(place / "run.json", self.manifest())
        (self.path / "wandb.json").unlink(missing_ok=True)  # the mirrored table lists them
        for name in names:
            self.trial(name).rename(place / "trials" / name)
        return place

    def _trial_folders(self, parent: str) -> list[Path]:
        """One that holds only a config is no trial: its planning was cut short."""
        return [
            path
            for path in self.path.glob(f"{parent}/t*")
            if re.fullmatch(r"t\d+", path.name)
            and any(file.name != "config.yaml" for file in path.glob("[!.]*"))
        ]

    def write_record(self, record: Record) -> None:
        content = {key: value for key, value in vars(record).items() if key != "name"}
        write_json(self.trial(record.name) / "trial.json", content)

    def config(self, name: str) -> dict[str, Any]:
        config = read_config(self.trial(name) / "config.yaml")
        return config_from_format_1(config) if self.format == 1 else config

    def curve(self, name: str) -> list[dict[str, float]]:
        """A row for each epoch of a finished trial. Baselines have none."""
        path = self.trial(name) / "curves.csv"
        return read_rows(path) if path.exists() else []
