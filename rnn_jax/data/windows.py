"""Gathers windows by index, on the device or in NumPy. Nothing is stored per window."""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int

from rnn_jax.data.fill import Fill, Gaps
from rnn_jax.data.local_scale import Array, LocalScale
from rnn_jax.data.scale import FAR

_PLAUSIBLE = 4  # local spreads: a look-back beyond them comes from before a launch


class Steps(NamedTuple):
    """Scaled series, end to end. Variables are the targets, then the past covariates."""

    held: Float[Array, "steps variables"]  # observed values, and the last one in a gap
    known: Float[Array, "steps features"]  # future covariates and calendar features
    start: Int[Array, " steps"]  # the first step of each step's series
    change: Float[Array, " targets"]  # the usual size of a target's change in one step
    swing: Float[Array, "2 targets"]  # the same within a history: as is, and less the profile
    profile: Float[Array, "steps targets"] | None = None  # the seasonal profile
    lookback: Float[Array, "steps targets periods"] | None = None  # see `lookback`
    day: Int[Array, " steps"] | None = None  # of the year, from 0 to 365
    gaps: Gaps | None = None  # None if nothing is missing
    fills: tuple[Fill, ...] = ()  # better values for gaps, from worst to best
    local: LocalScale | None = None  # a further scale for some windows


class Shape(NamedTuple):
    """What a model must know about its windows before it sees one."""

    history: int
    horizon: int
    targets: int
    pad: bool = False  # the state is repeated over missing steps
    short: bool = False  # some histories reach back before their series began
    difference: bool = False  # networks read and forecast changes
    future: int = 0  # of the known features, the first so many are the user's covariates


class Batch(NamedTuple):
    """What is known at each window's origin."""

    values: Float[Array, "batch history variables"]
    known: Float[Array, "batch history+horizon features"]
    observed: Bool[Array, "batch history variables"]
    since: Int[Array, "batch history variables"]  # steps since the last observed value
    gap: Int[Array, "batch history variables"]  # length of the gap, as far as the origin shows
    present: Bool[Array, "batch history"] | None  # False before a series began; None if never
    profile: Float[Array, "batch history+horizon targets"] | None
    day: Int[Array, "batch history+horizon"] | None
    lookback: Float[Array, "batch 2+horizon targets periods"] | None  # from the origin's eve
    swing: Float[Array, "2 targets"]


def gather(steps: Steps, shape: Shape, origins: Int[Array, " batch"]) -> Batch:
    xp = steps.held.__array_namespace__()
    start = steps.start[origins][:, None]
    span = origins[:, None] + xp.arange(1 - shape.history, shape.horizon + 1)
    present = span[:, : shape.history] >= start
    span = xp.maximum(span, start)
    at, origin = span[:, : shape.history], origins[:, None, None]

    values = steps.held[at]
    for fill in steps.fills:
        values = xp.where(fill.known_at[at] <= origin, fill.values[at], values)
    since = gap = xp.zeros(values.shape, "int32")
    if steps.gaps is not None:
        last = steps.gaps.last[at]
        since = at[..., None] - last
        gap = xp.where(since > 0, xp.minimum(steps.gaps.next[at], origin + 1) - last - 1, 0)
    observed = (since == 0) & present[..., None] if shape.short else since == 0
    profile, day = (None if a is None else a[span] for a in (steps.profile, steps.day))
    present = present if shape.short else None
    ahead = xp.maximum(origins[:, None] + xp.arange(-1, shape.horizon + 1), start)
    lookback = None if steps.lookback is None else steps.lookback[ahead]
    known = steps.known[span]
    batch = Batch(values, known, observed, since, gap, present, profile, day, lookback, steps.swing)
    return batch if steps.local is None else _scaled_locally(batch, steps, origins, span)


def _scaled_locally(batch: Batch, steps: Steps, origins: Array, span: Array) -> Batch:
    """Applies `steps.local`. The training part's profile gives way to the longest look-back."""
    assert steps.local is not None
    xp, local, history = steps.held.__array_namespace__(), steps.local, batch.values.shape[1]
    used = local.at(origins, batch.values).used
    not_begun = batch.since > (span[:, :history] - steps.start[origins][:, None])[..., None]
    values = xp.where(used & not_begun, 0, local.apply(batch.values, origins))
    used, level = (x[..., : len(steps.change)] for x in (used, values.mean(axis=1, keepdims=True)))

    def plausible(lookback: Array) -> Array:
        lookback = local.apply(lookback, origins)
        return xp.where(used[..., None] & (abs(lookback) > _PLAUSIBLE), level[..., None], lookback)

    batch = batch._replace(values=values)
    if batch.lookback is not None:
        batch = batch._replace(lookback=plausible(batch.lookback))
    if batch.profile is not None:
        own = level if steps.lookback is None else plausible(steps.lookback[span])[..., -1]
        batch = batch._replace(profile=xp.where(used, own, batch.profile))
    return batch


def gather_targets(
    steps: Steps, shape: Shape, origins: Int[Array, " batch"]
) -> tuple[Float[Array, "batch horizon targets"], Bool[Array, "batch horizon targets"]]:
    """The values after each origin, and which of them were observed."""
    xp = steps.held.__array_namespace__()
    at = origins[:, None] + xp.arange(1, shape.horizon + 1)
    values = steps.held[at, : shape.targets]
    if (local := steps.local) is not None:  # the step of a launch must not swamp a loss
        bounded = xp.clip(local.apply(values, origins), -FAR, FAR)
        values = xp.where(local.at(origins, values).used, bounded, values)
    if steps.gaps is None:
        return values, xp.ones(values.shape, bool)
    return values, steps.gaps.last[at, : shape.targets] == at[..., None]
