"""Says where a comparison is unfair or unfinished."""

from collections import defaultdict
from collections.abc import Iterator

from rnn_jax.errors import listing
from rnn_jax.report.comparison import Task
from rnn_jax.report.study import Study
from rnn_jax.store.results import Setting

_RATE = "train.lr"


def caveats(study: Study, task: Task) -> Iterator[str]:
    networks = [arm for arm in task.arms if arm.best.epochs]
    tried, rivals = task.rivals(), task.rivals(_RATE)
    rates = {
        arm: {rival.labels[_RATE] for rival in rivals[arm] if _RATE in rival.labels}
        for arm in networks
        if arm.metric and _RATE in arm.labels and rivals[arm][0] is arm
    }
    for edge, pick, beyond in (("lowest", min, "lower"), ("highest", max, "higher")):
        names = [
            task.name(arm)
            for arm, own in rates.items()
            if len(own) > 1 and arm.labels[_RATE] == pick(own)
        ]
        if names:
            yield (
                f"The best learning rate is the {edge} that was tried, for {listing(names)}. "
                f"Add a {beyond} one."
            )
    if names := [task.name(arm) for arm in networks if _was_improving(study, arm)]:
        yield (
            f"The best epoch is the last one in at least half the seeds, for {listing(names)}. "
            "Raise train.epochs."
        )
    budgets = defaultdict(list)
    for arm in networks:
        budgets[len(tried[arm])].append(task.name(arm))
    if len(budgets) > 1:
        counts = "; ".join(f"{count} for {listing(own)}" for count, own in sorted(budgets.items()))
        yield f"Arms were tuned over different numbers of settings ({counts}). Give each as many."
    if len({study.config(arm.best.name)["data"]["period"] for arm in task.arms}) > 1:
        yield "The arms differ in data.period, and so in what MASE is divided by."


def _was_improving(study: Study, arm: Setting) -> bool:
    epochs = study.config(arm.best.name)["train"]["epochs"]
    return bool(arm.metric) and 2 * sum(r.best_epoch == epochs for r in arm.done) >= len(arm.done)
