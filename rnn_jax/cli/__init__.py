"""The `rnn-jax` command: picks a subcommand, and turns errors into one message each."""

import errno
import gc
import importlib
import logging
import os
import signal
import sys
from typing import NoReturn

from rnn_jax.errors import WORK_IS_KEPT, InputError, TrialsFailed, choices
from rnn_jax.resources import bundled
from rnn_jax.runtime import rare_collections

_CLOSED_PIPE = 128 + 13  # as if by SIGPIPE

COMMANDS = {
    "train": """\
rnn-jax train [-m] [--config-dir FOLDER] [KEY=VALUE ...]
    Trains one model or, with -m, every combination of the listed values.
      rnn-jax train data.path=load.csv data.target=mw data.horizon=6 model=lstm out=runs/a
      rnn-jax train -m data=stock model=rnn,lstm,gru train.lr=1e-3,3e-3 seed=0,1,2
      rnn-jax train -m sweep=depth
    The same command with the same out continues. --cfg job prints every setting.
    data=   {data}
    model=  {model}
    sweep=  {sweep}""",
    "report": """\
rnn-jax report FOLDER ... [reference=KEY=VALUE] [tune=KEY,...] [metric=mse] [out=FILE.html]
    Compares the trials of one or more runs: a page, tables as CSV and LaTeX, and PDF figures.""",
    "forecast": """\
rnn-jax forecast data.path=FILE [data.horizon=N] [data.KEY=VALUE ...] [model.quantiles=[0.1,0.9]]
                 [out=FILE] [plot=FILE]
rnn-jax forecast FOLDER [data.path=FILE] [out=FILE] [plot=FILE] [trial=NAME] [refit=true]
                 [--config-dir=FOLDER]
    Forecasts past the end of a file, to CSV or Parquet, or to the terminal: with the pretrained
    model and no training, or with a run's best trial, refitted on all its data. Without a run,
    data=demo or another named dataset can stand for data.path.""",
    "backtest": """\
rnn-jax backtest FOLDER [folds=4] [refit=false] [stride=1] [trial=NAME] [data.path=FILE]
                 [--config-dir=FOLDER]
    Scores the best trial on successive stretches of the test part, retrained for each if asked.""",
    "blend": """\
rnn-jax blend FOLDER out=NEW_FOLDER [trials=NAME,...] [data.path=FILE] [--config-dir=FOLDER]
    Blends trials, by default each model's best, with shares decided on validation.""",
    "leaderboard": """\
rnn-jax leaderboard FOLDER [published=FILE] [reference=MODEL] [--config-dir=FOLDER]
    Scores a run as Chronos Benchmark II and GIFT-Eval do, beside published figures.""",
    "pretrain": """\
rnn-jax pretrain out=FOLDER [model.KEY=VALUE ...] [train.KEY=VALUE ...] [seed=0]
    Trains model=replay on simulated series, as its shipped weights were. It can be continued.""",
    "inspect": """\
rnn-jax inspect data.path=FILE [data.KEY=VALUE ...] [plot=FILE]
    Shows how a file is read: columns, step, gaps and periods, and a command that trains on it.""",
}


def usage(*commands: str) -> str:
    folders = {"data": bundled("conf") / "data", "model": bundled("conf") / "model"}
    names = {
        group: ", ".join(sorted(path.stem for path in folder.glob("*.yaml")))
        for group, folder in {**folders, "sweep": bundled("sweeps")}.items()
    }
    return "\n\n".join(COMMANDS[command].format(**names) for command in commands)


def main(arguments: list[str] | None = None) -> int:
    """Exit status: 0 done, 1 a trial or the disk failed, 2 bad input, 128 + n after signal n."""
    try:
        status = _run(*(sys.argv[1:] if arguments is None else arguments) or ["--help"])
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return _CLOSED_PIPE
    return status


def _run(command: str, *rest: str) -> int:
    if command in ("-h", "--help", "help") or {"-h", "--help"} & set(rest):
        print(usage(command) if command in COMMANDS else usage(*COMMANDS))
        return 0
    if command == "--version":
        print(importlib.import_module("importlib.metadata").version("rnn-jax"))
        return 0
    log, handler = logging.getLogger("rnn_jax"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if "--debug" in rest else logging.INFO)
    try:
        if command not in COMMANDS:
            raise InputError(f"There is no command '{command}'. {choices(command, COMMANDS)}")
        module = importlib.import_module(f"rnn_jax.cli.{command}")
        module.run([argument for argument in rest if argument != "--debug"])
    except BrokenPipeError:
        raise
    except (InputError, TrialsFailed, OSError, MemoryError, KeyboardInterrupt) as error:
        if not isinstance(error, TrialsFailed):  # each trial's own has been shown
            log.debug("Traceback:", exc_info=error)
        status, message = _explain(error)
        print(message, file=sys.stderr)
        return status
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
    return 0


def exit_with_main() -> NoReturn:
    """The installed command."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with rare_collections():
        status = main()
        gc.freeze()  # spares a last collection
    if status > 128:  # all is saved, but a compilation may be running, or a closed pipe unflushed
        os._exit(status)
    sys.exit(status)


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "number", signal.SIGINT), f"Stopped. {WORK_IS_KEPT}"
    if isinstance(error, MemoryError):
        return 1, "Error: out of memory. Give a file with fewer rows or columns, or more memory."
    if isinstance(error, OSError):
        remedy = "Check the path and permissions."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = f"Free some disk space. {WORK_IS_KEPT}"
        return 1, f"Error: {error.strerror or error}: {error.filename or ''}. {remedy}"
    return 2 if isinstance(error, InputError) else 1, f"Error: {error}"
