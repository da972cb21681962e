"""The folder of a run or a sweep: its manifest, its lock, and a record for each trial."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from rnn_jax.errors import InputError, require
from rnn_jax.store.files import damaged, read_config, read_json, write_json
from rnn_jax.store.workers import Workers

FORMAT = 1


@dataclass
class Record:
    """trial.json. It is written last, so a trial with a status has all its other files."""

    name: str
    labels: dict[str, Any]  # the swept keys
    task: str  # equal for trials that are scored on the same targets
    data_checksum: str
    code: dict[str, str]
    status: str | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    epochs: int | None = None
    best_epoch: int | None = None
    seconds: float | None = None
    device: str | None = None
    precision: str | None = None
    error: str | None = None

    @property
    def is_settled(self) -> bool:
        """It has ended, and will not be tried again."""
        return self.status not in (None, "failed")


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
        return manifest

    def write_manifest(self, **content: Any) -> None:
        write_json(self.path / "run.json", {**content, "format": FORMAT})

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder, and keeps other processes from training into it."""
        require(
            self.path.is_dir() or not self.path.exists(),
            f"out: {self.path} is a file. Name a folder.",
        )
        require(
            self.manifest() or not any((self.path / n).exists() for n in ("results.csv", "trials")),
            f"out: {self.path} holds results of something else. Name another folder.",
        )
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is training into {self.path}. Wait for it, or set another out."
            ) from None
        try:
            workers = Workers(self.path)
            if not workers.are_working():
                workers.dismiss()  # jobs of a killed command may still be queued
            require(
                not workers.are_working(),
                f"Jobs of an earlier command are still training into {self.path}. "
                "Wait for them or cancel them, then run this command again.",
            )
            yield
        finally:
            lock.release()

    def trial(self, name: str) -> Path:
        return self.path / "trials" / name

    def records(self) -> dict[str, Record]:
        names = [path.parent.name for path in self.path.glob("trials/*/trial.json")]
        names = [name for name in names if re.fullmatch(r"t\d+", name)]
        return {name: self.record(name) for name in sorted(names, key=lambda n: int(n[1:]))}

    def record(self, name: str) -> Record:
        path = self.trial(name) / "trial.json"
        try:
            return Record(name=name, **read_json(path))
        except TypeError as error:
            raise damaged(path) from error

    def write_record(self, record: Record) -> None:
        content = {key: value for key, value in vars(record).items() if key != "name"}
        write_json(self.trial(record.name) / "trial.json", content)

    def config(self, name: str) -> dict[str, Any]:
        return read_config(self.trial(name) / "config.yaml")

    def curve(self, name: str) -> list[dict[str, float]]:
        """A row for each epoch of a finished trial. Baselines have none."""
        path = self.trial(name) / "curves.csv"
        rows = csv.DictReader(path.read_text().splitlines()) if path.exists() else []
        return [{key: float(value or "nan") for key, value in row.items()} for row in rows]
