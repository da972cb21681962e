"""What the replay network reads: for any origin and step, the same phase in earlier cycles."""

from typing import Any

import numpy as np

from rnn_jax.data.calendar import day_of_year, usable_cycles, weekday_of_month
from rnn_jax.data.features import Features, Queries, Scaled, Window
from rnn_jax.data.fill import find_gaps, hold
from rnn_jax.data.local_scale import Array
from rnn_jax.models.replay.periods import SLOTS, own_period, slots_for
from rnn_jax.models.replay.summaries import COLUMNS, cycle_lag, smoothing_window, summarise

CYCLES = 8
GAP_BITS = 15  # a step's place in its gap, and the gap's length, share one integer

_ORIGINS, _STEPS_AHEAD = 12, 4  # that a window is trained on
_WARM_SHARE = 0.35  # of the history is read before the first of them
_COMPARED_SLOTS = 2  # whose last cycle's covariates are read beside those of the forecast step
_BOUNDED_AGE = 8
_MOST_COVARIATE = 8  # in scaled units


class ReplayFeatures(Features):
    """A row is one target of one window. Names that start with `past/` serve the one-step
    forecasts that the cell reads, and those with `next/` the forecasts that are asked for.
    """

    dates: bool = False

    def fit(self, data: Scaled, training: np.ndarray) -> dict[str, Any]:
        dataset = data.dataset
        steps = np.bincount(dataset.series, training).astype(int)
        cycles = usable_cycles(dataset.step, steps.max()) if data.config.calendar else ()
        return {
            "slots": [
                self._slots(data, at, at + n) for at, n in zip(dataset.bounds, steps, strict=False)
            ],
            "training_steps": steps,
            "dates": self.dates and {"week", "year"} <= set(cycles),
        }

    def _slots(self, data: Scaled, start: int, end: int) -> list[np.ndarray]:
        """For each target. A data.period that was not found in the data is the user's."""
        cycles = list(data.dataset.step.cycles.values()) or list(data.periods)
        if (given := data.config.period or 1) not in (
            1,
            *data.periods[:1],
            *map(round, cycles[:1]),
        ):
            cycles = [given, *(cycle for cycle in cycles if cycle > 1.5 * given)]
        return [slots_for(cycles, own_period(y), end - start) for y in data.targets[start:end].T]

    def by_step(self, fitted: dict[str, np.ndarray], data: Scaled) -> dict[str, np.ndarray]:
        """Targets lie end to end, as series do. A series that is new has all its past to go by."""
        bounds, (steps, targets) = data.dataset.bounds, data.targets.shape
        each = [
            fitted["slots"][place] if place >= 0 else self._slots(data, *bounds[at : at + 2])
            for at, place in enumerate(data.places)
        ]
        slots = np.array(each, np.float32).swapaxes(0, 1).reshape(-1, SLOTS, 3)
        starts = (bounds[:-1] + steps * np.arange(targets)[:, None]).ravel()
        ends = np.r_[starts[1:], steps * targets]
        line = np.repeat(np.arange(len(starts), dtype=np.int32), ends - starts)
        values, at = data.targets.T.ravel(), np.arange(len(line), dtype=np.int32)
        seen = ~np.isnan(values)
        first = np.minimum(np.minimum.reduceat(np.where(seen, at, len(at)), starts), ends)
        zeros = data.zeros.T.ravel()
        arrays: dict[str, Any] = {"line": line, "first": first.astype(np.int32), "slots": slots}
        if not seen.all():
            values = np.interp(at, at[seen], values[seen])
            last = np.maximum.accumulate(np.where(seen, at, starts[line]))
            following = np.minimum.accumulate(np.where(seen, at, len(at))[::-1])[::-1]
            since, gap = (np.clip(x, 0, 2**GAP_BITS - 1) for x in (at - last, following - last - 1))
            arrays["last"] = last.astype(np.int32)
            arrays["gaps"] = np.where(seen, 0, gap << GAP_BITS | since).astype(np.int32)
            values = np.where(following < ends[line], values, values[last])
        tables = summarise(values, seen, np.c_[first, ends], slots, zeros)
        arrays |= {"value": values.astype(np.float32), "zero": zeros.astype(np.float32)}
        arrays["targets"] = steps * np.arange(targets, dtype=np.int32)
        if (data.places >= 0).all():
            arrays["end"] = (bounds[:-1] + fitted["training_steps"][data.places]).astype(np.int32)
        return arrays | tables._asdict() | _covariates(data, bool(fitted.get("dates")))

    def queries(self, by_step: dict[str, Array], window: Window, draw: Any) -> Queries:
        """Several origins within the history, so that each pass of the cell teaches more."""
        xp, (batch, history) = window.values.__array_namespace__(), window.values.shape[:2]
        origins = window.origins[:, None]
        series = by_step["line"][origins]
        farthest = xp.clip(
            0.8 * (origins - by_step["first"][series]), 0, (1 - _WARM_SHARE) * history
        )
        back = (draw(0, (batch, _ORIGINS)) * (farthest + 1)).astype("int32")
        to_end = (
            by_step["end"][series] - 1 - origins + back
        )  # no target lies past the training part
        most = xp.minimum(self._horizon(by_step, window), to_end)[..., None]
        strata = (xp.arange(_STEPS_AHEAD) + draw(1, (*back.shape, _STEPS_AHEAD))) / _STEPS_AHEAD
        return Queries(back, 1 + xp.minimum(strata**1.3 * most, most - 1).astype("int32"))

    def _horizon(self, by_step: dict[str, Array], window: Window) -> Any:
        return window.steps.shape[1] - window.values.shape[1]

    def by_window(self, by_step: dict[str, Array], window: Window) -> dict[str, Array]:
        xp, (batch, history) = window.values.__array_namespace__(), window.values.shape[:2]
        horizon, targets = window.steps.shape[1] - history, len(by_step["targets"])
        queries = window.queries or Queries.of_origin(xp, batch, horizon)
        back, ahead = (xp.repeat(x, targets, axis=0) for x in queries)
        origin = (window.origins[:, None] + by_step["targets"]).reshape(-1, 1)
        line = by_step["line"][origin]
        start = (window.start + by_step["targets"]).reshape(-1, 1)

        def last_observed(at: Array) -> Array:
            at = xp.maximum(at, start)
            return by_step["last"][at] if "last" in by_step else at

        # The history ends, and each forecast starts, at the last value that was observed.
        end = last_observed(origin)
        steps = xp.maximum(end + xp.arange(1 - history, 1, dtype="int32"), start)
        before, anchor = last_observed(steps - 1), last_observed(origin - back)
        is_read = (steps == last_observed(steps)) & (steps > by_step["first"][line])
        past = _replays(by_step, line, before, xp.maximum(steps - before, 1)[..., None])
        following = _replays(by_step, line, anchor, ahead + (origin - back - anchor)[..., None])
        compared = xp.stack(
            [(origin - back)[..., None] + ahead, *following.pop("nearest")], axis=-1
        )
        del past["nearest"]
        steps_of_target = len(by_step["line"]) // targets
        places = {"past": (steps, steps), "next": (compared, (origin - back)[..., None])}
        covariates = {
            f"{half}/{name}": by_step[name][at % steps_of_target]
            for half, (known, past_only) in places.items()
            for name, at in (("known", known), ("dates", known), ("past_covariates", past_only))
            if name in by_step
        }
        return {
            **covariates,
            "value": by_step["value"][steps],
            "is_read": is_read,
            "place": xp.maximum(anchor - end + history - 1, 0),  # of each origin, in the history
            "delay": xp.minimum(origin - end, history),  # of the history, behind the window's
            "back": back,
            "ahead": ahead,
            "zero": by_step["zero"][line],
            "slots": by_step["slots"][line[:, 0]],
            **{f"past/{name}": array for name, array in past.items()},
            **{f"next/{name}": array for name, array in following.items()},
        }


def _replays(
    by_step: dict[str, Array], line: Array, origin: Array, ahead: Array
) -> dict[str, Array]:
    """Arrays of shape (slots, cycles, rows, origins, steps ahead), or 1 for what they share.

    `target` is the forecast step's phase in an earlier cycle, and `anchor` is the origin's.
    """
    xp, first = origin.__array_namespace__(), by_step["first"][line]
    slots = xp.permute_dims(by_step["slots"][line], (3, 2, 0, 1))[:, :, None, ..., None]
    slot = xp.arange(SLOTS, dtype="int32").reshape(-1, 1, 1, 1, 1)
    cycle = xp.arange(CYCLES, dtype="float32").reshape(-1, 1, 1, 1)
    arrays = {"summary": by_step["summary"][origin], "age": xp.maximum(origin - first, 0)}
    origin, first = origin[..., None], first[..., None]
    nearest = xp.ceil(ahead.astype("float32") / xp.maximum(slots[0], 1))
    nearest = nearest + (cycle_lag(slots, nearest) < ahead)
    target = origin + ahead - cycle_lag(slots, nearest + cycle)
    for name, at in (("target", target), ("anchor", origin - cycle_lag(slots, 1 + cycle))):
        exists, at = (at >= first) & (slots[0] > 0), xp.clip(at, xp.minimum(first, origin), origin)
        gaps = by_step["gaps"][at] if "gaps" in by_step else xp.zeros((), "int32")
        arrays[f"{name}_gaps"] = xp.where(exists, gaps, -1)
        arrays[name] = by_step["value"][at]
        arrays[f"{name}_profile"] = by_step["profile"][slot, at[:, :1]]
        if name == "anchor":
            arrays["anchor_level"] = by_step["level"][slot, at]
            continue
        arrays["nearest"] = at[:_COMPARED_SLOTS, 0]
        for table, window in (("level", slots[2]), ("smooth", smoothing_window(slots[0]))):
            centred = xp.minimum(at + (window // 2).astype("int32"), origin)
            arrays[f"target_{table}"] = by_step[table][slot, centred]
    return {**arrays, "ahead": ahead}


def _covariates(data: Scaled, dates: bool) -> dict[str, np.ndarray]:
    """What only fine-tuning can put to use."""
    dataset = data.dataset
    past = dataset.values[:, len(dataset.targets) : len(dataset.targets + dataset.past)]
    both = {
        "known": data.known,
        "past_covariates": hold(dataset, past, find_gaps(dataset, past), np.zeros(1)),
    }
    arrays = {
        name: x.clip(-_MOST_COVARIATE, _MOST_COVARIATE).astype(np.float32)
        for name, x in both.items()
        if x.size
    }
    if dates:
        arrays["dates"] = np.column_stack(
            [day_of_year(dataset.times), 366 + weekday_of_month(dataset.times)]
        )
    return arrays


def is_bounded(features: dict[str, Array]) -> Array:
    """By row and origin: has the series never been negative?"""
    low = features["next/summary"][..., COLUMNS.extremes.start]
    return (low >= features["zero"]) & (features["next/age"] >= _BOUNDED_AGE)
