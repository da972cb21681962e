"""Successive halving: all settings train a little, and only the better ones go on."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from rnn_jax.config import NetworkConfig
from rnn_jax.run_config import SearchConfig
from rnn_jax.store.folder import Record
from rnn_jax.store.results import settings_by_task
from rnn_jax.sweeping.recorder import Recorder
from rnn_jax.training.member import Member


def successive_halving(
    members: Sequence[Member],
    rivals: Sequence[Record],
    config: SearchConfig,
    recorder: Recorder,
    advance: Callable[[Sequence[Member]], None],
) -> None:
    """Trains `members`, the unfinished ones among `rivals`, rung by rung.

    A setting is judged by the mean over its seeds of the best validation error up to the rung.
    Decisions follow from the stored curves alone, so a resumed sweep makes the same ones.
    """
    folder, waiting = recorder.folder, {member.name: member for member in members}
    networks = [m for m in members if isinstance(m.trial.model, NetworkConfig)]
    baselines = waiting.keys() - {m.name for m in networks}
    contenders = [r for r in rivals if r.name not in baselines and (r.name in waiting or r.epochs)]
    tasks = list(settings_by_task(contenders).values())

    def run(names: Sequence[str], until: int | None = None, halted: bool = False) -> None:
        some = [waiting[name] for name in names if name in waiting]
        for member in some:
            member.until, member.halted = until, halted
        advance(some)
        for member in some:
            member.state = member.best_params = None  # its checkpoint holds them
            if folder.record(member.name).status:
                del waiting[member.name]

    def error(record: Record, rung: int) -> float:
        errors = recorder.valid_errors(record.name)[:rung]
        return min(errors) if errors and all(map(math.isfinite, errors)) else math.inf

    rung = config.first_rung
    last = max((m.epochs for m in networks), default=0)
    while rung < last:
        run([r.name for settings in tasks for s in settings for r in s.trials], until=rung)
        weak = []
        for settings in tasks:
            settings.sort(key=lambda s, rung=rung: fmean(error(r, rung) for r in s.trials))  # type: ignore[misc]
            kept = max(math.ceil(len(settings) / config.reduction), config.finalists)
            weak += [record.name for setting in settings[kept:] for record in setting.trials]
            del settings[kept:]
        run(weak, halted=True)
        rung *= config.reduction
    run(list(waiting))
