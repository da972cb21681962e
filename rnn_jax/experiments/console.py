"""What a sweep shows in the terminal: a progress bar, and the ranked table at the end."""

import html
import logging
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from rnn_jax.evaluation.left_out import describe_left_out
from rnn_jax.store.folder import Record
from rnn_jax.store.results import Setting, describe, ranked, split_labels

log = logging.getLogger(__name__)

_MOST_ROWS = 20
_UNRANKED = "Without a validation part, trials are not ranked."
_SHOWN = ("test_mse", "test_mae", "test_r2", "test_mase")


class _Stderr:
    """Training goes on when nobody reads its progress any more."""

    def write(self, text: str) -> None:
        with suppress(BrokenPipeError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(BrokenPipeError):
            sys.stderr.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


class Progress:
    """Counts epochs. A trial that ends early counts as having run all of its own."""

    def __init__(self, epochs: dict[str, int]) -> None:
        self._epochs, self._counted = epochs, dict.fromkeys(epochs, 0)
        self._lock, self._ended = threading.Lock(), 0
        self._stream: Any = _Stderr()
        self._bar = tqdm(
            file=self._stream,
            dynamic_ncols=True,
            total=sum(epochs.values()),
            unit="epoch",
            mininterval=0.2 if sys.stderr.isatty() else 10,
            smoothing=0.05,
            disable=not log.isEnabledFor(logging.INFO),
        )

    def reached(self, name: str, epoch: int) -> None:
        with self._lock:
            self._bar.update(more := max(epoch - self._counted[name], 0))
            self._counted[name] += more

    def ended(self, record: Record) -> None:
        self._ended += 1
        self._bar.set_postfix_str(f"{self._ended}/{len(self._epochs)} trials", refresh=False)
        self.reached(record.name, self._epochs[record.name])
        if record.error:
            with tqdm.external_write_mode(self._stream):
                name = f"{record.name} {describe(record.labels)}".strip()
                log.warning("%s %s. %s", name, record.status, record.error)

    def close(self) -> None:
        self._bar.close()


def ranked_tables(records: Iterable[Record], as_html: bool = False) -> str:
    """A table for each set of trials with the same targets, with the naive forecast below."""
    tables, metrics = [], {}

    def paragraph(text: str) -> str:
        return f"<p>{html.escape(text)}</p>" if as_html and text else text

    for settings in ranked(records).values():
        shared, varying = split_labels(settings)
        rows = [_row(rank + 1, s, varying) for rank, s in enumerate(settings[:_MOST_ROWS])]
        naive = settings[0].done[0].metrics
        shown = _shown(settings[0])
        rows.append({"trial": "(naive)", **{k: _number(naive.get(f"naive_{k}")) for k in shown}})
        metrics[f"Ranked by mean {shown[0]} over seeds." if settings[0].metric else _UNRANKED] = 1
        metrics |= (
            {} if settings[0].best.tested else {"Without a test part, there is no test score.": 1}
        )
        frame = pd.DataFrame(rows, dtype=object).fillna("")
        text = frame.to_html(index=False) if as_html else frame.to_string(index=False)
        more = f"... and {len(settings) - _MOST_ROWS} more" if len(settings) > _MOST_ROWS else ""
        omitted = describe_left_out(settings[0].done[0].left_out)
        tables.append(
            "\n".join(
                filter(None, [paragraph(describe(shared)), text, *map(paragraph, [more, *omitted])])
            )
        )
    note = " ".join([*metrics, "MSE and MAE are in training standard deviations."])
    return "\n\n".join([*tables, paragraph(note)]) if tables else "No trial finished."


def _row(rank: int, setting: Setting, keys: list[str]) -> dict[str, Any]:
    count, total = len(setting.done), len(setting.trials)
    row: dict[str, Any] = {"rank": rank} if setting.metric else {}
    row["trial"] = setting.done[0].name + (", ..." if count > 1 else "")
    row |= {key: _label(setting.labels.get(key, "")) for key in keys}
    row |= {"seeds": count if count == total else f"{count} of {total}"} if total > 1 else {}
    row |= {metric: _number(setting.mean(metric)) for metric in _shown(setting)}
    if count > 1 and "test_mse" in row:
        errors = np.array(setting.values("test_mse"))
        row["test_mse"] += f" ± {np.std(errors - errors[0], ddof=1):.2g}"  # exactly 0 if equal
    return row


def _shown(setting: Setting) -> list[str]:
    return [*filter(None, [setting.metric]), *(_SHOWN if setting.best.tested else ())]


def _label(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _number(value: float | None) -> str:
    return "" if value is None or np.isnan(value) else f"{value:#.4g}"
