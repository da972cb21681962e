"""Successive halving: all settings train a little, and only the better ones go on."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from rnn_jax.config.run import SearchConfig
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.store.folder import Record
from rnn_jax.store.results import Setting, settings_by_task
from rnn_jax.training.trial_state import TrialState


def successive_halving(
    trials: Sequence[TrialState],
    rivals: Sequence[Record],
    config: SearchConfig,
    recorder: Recorder,
    advance: Callable[[Sequence[TrialState]], None],
) -> None:
    """Trains `trials`, the unfinished ones among `rivals`, rung by rung.

    A setting is judged by the mean over its seeds of the best validation error up to the rung.
    Decisions follow from the stored curves alone, so a resumed sweep makes the same ones.
    """
    folder, waiting = recorder.folder, {trial.name: trial for trial in trials}
    networks = [t for t in trials if t.is_network]
    baselines = waiting.keys() - {t.name for t in networks}
    contenders = [r for r in rivals if r.name not in baselines and (r.name in waiting or r.epochs)]
    tasks = list(settings_by_task(contenders).values())

    def run(names: Sequence[str], until: int | None = None, halted: bool = False) -> None:
        some = [waiting[name] for name in names if name in waiting]
        for trial in some:
            trial.until, trial.halted = until, halted
        advance(some)
        for trial in some:
            trial.forget_weights()
            if folder.record(trial.name).status:
                del waiting[trial.name]

    def error(setting: Setting, rung: int) -> float:
        curves = (recorder.curve(record.name)[:rung] for record in setting.trials)
        errors = [[epoch[setting.metric or ""] for epoch in curve] for curve in curves]
        return fmean(min(e) if e and all(map(math.isfinite, e)) else math.inf for e in errors)

    rung = config.first_rung
    last = max((t.epochs for t in networks), default=0)
    while rung < last:
        run([r.name for settings in tasks for s in settings for r in s.trials], until=rung)
        weak = []
        for settings in tasks:
            settings.sort(key=partial(error, rung=rung))
            kept = max(math.ceil(len(settings) / config.reduction), config.finalists)
            weak += [record.name for setting in settings[kept:] for record in setting.trials]
            del settings[kept:]
        run(weak, halted=True)
        rung *= config.reduction
    run(list(waiting))
