"""Simulated series: all that the pretrained forecaster has ever seen."""

from typing import Any, NamedTuple

import numpy as np

from rnn_jax.models.replay.periods import YEAR
from rnn_jax.pretraining.signals import Signals

Cycles = tuple[float, ...]


def economic(draw: Signals, cycles: Cycles) -> np.ndarray:
    """Years to weeks: a trend, a random walk, swings and seasons, in any proportion."""
    year = cycles[0] if cycles else 1
    y = draw.noise() * draw.volatility() * (draw.size(0.05, 1.2) if draw.chance(0.8) else 0.01)
    if draw.chance(0.75):
        y += draw.walk() * draw.size(0.04, 1)
    if draw.chance(0.75):
        y += draw.trend(year) * draw.size(0.1, 2) * year**0.35
    if draw.chance(0.45):
        y += draw.wander(draw.size(1, 30), draw.size(0.3, 3) * draw.chance(0.4)) * draw.size(0.2, 2)
    if draw.chance(0.2):
        y += draw.swings(year * draw.size(3, 12)) * draw.size(0.3, 2) * year**0.3
    if cycles and draw.chance(0.65):
        y += draw.season(year, 1.5) * draw.size(0.15, 6)
    if year > 6 and draw.chance(0.1):
        y += draw.season(year / (4 if year < 20 or draw.chance(0.3) else 12)) * draw.size(0.2, 2)
    return _observed(draw, _disturbed(draw, y, year**0.5))


def daily(draw: Signals, cycles: Cycles) -> np.ndarray:
    """Demand: weekdays, months, a year, holidays and promotions."""
    week, year = round(cycles[0]), cycles[1]
    y = draw.noise() * draw.volatility() * draw.size(0.15, 1)
    y += draw.wander(draw.size(1, 100)) * draw.size(0.1, 1.5)
    if draw.chance(0.45):
        y += draw.walk() * draw.size(0.01, 0.5)
    if draw.chance(0.35):
        y += draw.trend(year / 4) * draw.size(0.1, 2)
    strength = draw.size(0.2, 6)
    if draw.chance(0.85):
        weekend = (draw.time + draw.rng.integers(week)) % week >= week - draw.rng.integers(1, 3)
        pattern = draw.season(week, 2)
        y += strength * (
            pattern if draw.chance(0.5) else pattern * draw.size(0.05, 0.5) - 2 * weekend
        )
    if draw.chance(0.65):
        y += draw.season(year, 2) * draw.size(0.2, 3)
    if draw.chance(0.2):
        y += draw.season(year / 12, 2) * draw.size(0.15, 1)
    if draw.chance(0.55):
        y += (
            _holidays(draw, week, year)
            * strength
            * draw.between(1, 3)
            * (1 - 2 * draw.chance(0.75))
        )
    return _observed(draw, _disturbed(draw, y, 3))


def _holidays(draw: Signals, week: int, year: float) -> np.ndarray:
    """Some keep their date, and some their weekday."""
    days = np.zeros(draw.length + 32)
    for _ in range(draw.rng.integers(2, 12)):
        at = np.arange(draw.between(0, year), draw.length, year)
        at = (at / week).round() * week + draw.rng.integers(week) if draw.chance(0.45) else at
        for after in range(draw.rng.geometric(0.6) % 12):
            days[at.astype(int) + after] = draw.between(0.4, 1.2)
    return days[: draw.length]


def intraday(draw: Signals, cycles: Cycles) -> np.ndarray:
    """Load, traffic, weather and sunshine: a day, days off, and weather at several scales."""
    day = cycles[0]
    y = draw.noise() * draw.volatility() * draw.size(0.01, 0.8)
    for low, high in ((0.03, 0.5), (0.3, 20)):
        scale = max(day * draw.size(low, high), 0.5)
        y += draw.wander(
            scale, min(scale, day / 4) * draw.size(0.05, 1) * draw.chance(0.6)
        ) * draw.size(0.08, 1.5)
    if draw.chance(0.15):
        y += draw.regimes(day * draw.size(0.1, 10)) * draw.size(0.5, 3)
    if draw.chance(0.1):
        y += draw.trend(7 * day) * draw.size(0.2, 3)
    if draw.chance(0.9):
        pattern, number = (
            draw.season(day),
            ((draw.time + draw.between(0, 7 * day)) // day).astype(int),
        )
        if draw.chance(0.55):
            is_off = (number % 7 >= 5) | (draw.rng.random(number[-1] + 1) < 0.02)[number]
            off = pattern * draw.between(0.1, 1) + draw.season(day) * draw.size(0.05, 0.7)
            off -= draw.between(-0.2, 1.2)
            share = np.convolve(is_off, np.ones(n := 1 + int(day * draw.size(0.02, 0.3))) / n)
            pattern += share[: draw.length] * (off - pattern)
            pattern += draw.repeated(draw.profile(7 * day), 7 * day, draw.time) * draw.size(
                0.02, 0.3
            )
        y += pattern * draw.size(0.3, 10)
    if draw.chance(0.07):  # sunshine: nothing at night, and clouds by day
        sun = np.sin(2 * np.pi * draw.time / day + draw.between(0, 7)) + draw.between(-0.3, 0.3)
        clouds = draw.wander(day * draw.size(0.1, 1.5)) * draw.size(0.5, 2.5) + draw.between(0, 2.5)
        return sun.clip(0) ** draw.between(0.6, 1.5) / (1 + np.exp(-clouds.clip(-20, 20)))
    return _observed(draw, _disturbed(draw, y, day / 4))


def clockwork(draw: Signals, cycles: Cycles) -> np.ndarray:
    """Machines and schedules: a cycle, perhaps of no calendar's, with little noise."""
    longest = min(draw.length / 6, 700)
    period = cycles[0] if cycles and draw.chance(0.7) else draw.size(max(3, longest / 40), longest)
    period = round(period) if period < 12 or draw.chance(0.4) else period
    noise = draw.size(0.003, 0.4)
    y = draw.season(period, draw.size(1, 20))
    if draw.chance(0.5):  # its shape and its level drift smoothly
        for shape in (1, draw.season(period, 20)):
            y += shape * draw.wander(period * draw.size(5, 60), 6 * period) * draw.size(0.05, 1)
    y += draw.noise() * noise * draw.between(0, 1)
    y += draw.wander(draw.size(1, 3 * period), draw.size(0.3, 5)) * noise * draw.size(0.2, 3)
    if draw.chance(0.25):
        y += np.cumsum(draw.events(1 / draw.length)) * draw.size(0.1, 1)
    if draw.chance(0.2):
        y += draw.events(draw.size(0.002, 0.03)) * noise * draw.size(3, 20)
    return _observed(draw, y)


def prices(draw: Signals, cycles: Cycles) -> np.ndarray:
    """Little but a random walk, perhaps pegged for a while."""
    y = draw.walk() + draw.time * draw.rng.normal(0.02, 0.04) * draw.chance(0.6)
    if draw.chance(0.15):
        y = np.cumsum(np.diff(y, prepend=0) * (draw.regimes(draw.size(2, 100)) > 0))
    if draw.chance(0.25):
        y += np.cumsum(draw.events(draw.size(0.002, 0.03))) * draw.size(2, 15)
    return np.exp((y * draw.size(0.002, 0.05)).clip(-10, 10))


def outbreak(draw: Signals, cycles: Cycles) -> np.ndarray:
    """Counts that come in waves, or their running total, as of cases or adopters."""
    scale = draw.size(4, 40)
    growth = draw.wander(scale * draw.size(0.5, 3), scale / 4) * draw.size(0.3, 1.5)
    start = draw.between(-0.3, 0.6) * draw.length
    age = (draw.time - start).clip(0) / scale
    level = np.cumsum(growth) / scale * draw.between(0.3, 1) - age * draw.between(-0.1, 0.5)
    level += draw.between(1, 9) * (1 - np.exp(-age * draw.size(0.5, 2))) - level[int(max(start, 0))]
    if cycles and cycles[0] < 13 and draw.chance(0.5):
        level += draw.season(cycles[0]) * draw.size(0.05, 0.4)
    counts = _counts(draw, np.exp((level - draw.between(0, 4)).clip(-20, 14)) * (age > 0))
    return np.cumsum(counts) if draw.chance(0.7) else counts


def intermittent(draw: Signals, cycles: Cycles) -> np.ndarray:
    """Rare orders or showers: mostly zeros, at a rate that drifts and may die out."""
    level = draw.wander(draw.size(3, 100)) * draw.size(0.1, 1.2)
    if draw.chance(0.5):
        level += np.linspace(-1, 1, draw.length) * draw.rng.normal(-0.2, 0.8)
    if cycles and draw.chance(0.3):
        level += draw.season(cycles[0], 2) * draw.size(0.1, 1)
    rate = np.exp(level.clip(-6, 4)) * draw.size(0.05, 3)
    if draw.chance(0.25):
        rate *= draw.regimes(draw.length * draw.size(0.1, 1)) > -0.5
    if draw.chance(0.3):  # launched late
        rate *= draw.time > draw.between(0, 0.9) * draw.length
    counts = _counts(draw, rate)
    return (
        counts * draw.rng.gamma(draw.size(0.7, 10), size=draw.length)
        if draw.chance(0.25)
        else counts
    )


def sensor(draw: Signals, cycles: Cycles) -> np.ndarray:
    """No calendar: plateaus, bursts and drifts at any scale."""
    y = draw.noise() * draw.volatility() * draw.size(0.01, 1)
    y += draw.wander(
        scale := draw.size(1, 300), scale * draw.size(0.02, 1) * draw.chance(0.5)
    ) * draw.size(0.1, 2)
    if draw.chance(0.4):
        y += draw.regimes(draw.size(3, 300)) * draw.size(0.5, 8)
    if draw.chance(0.3):
        y += draw.swings(draw.size(4, 200)) * draw.size(0.5, 5)
    if draw.chance(0.3):
        y += draw.walk() * draw.size(0.02, 0.5)
    return _observed(draw, _disturbed(draw, y, 5))


def _disturbed(draw: Signals, y: np.ndarray, scale: float) -> np.ndarray:
    """With outliers, passing shocks and lasting shifts."""
    usual = np.abs(np.diff(y)).mean()
    if draw.chance(0.3):
        y += draw.events(draw.size(0.003, 0.06)) * usual * draw.size(1.5, 8)
    if draw.chance(0.2):
        y += (
            draw.shocks(draw.size(0.003, 0.03) / scale**0.5, scale * draw.size(0.5, 5))
            * usual
            * draw.size(1.5, 8)
        )
    if draw.chance(0.25):
        shifts = np.cumsum(draw.events(draw.size(0.5, 4) / draw.length))
        y += shifts * usual * (draw.size(1.5, 10) if draw.chance(0.85) else draw.size(10, 300))
    return y


def _observed(draw: Signals, y: np.ndarray) -> np.ndarray:
    """As a level, a product, a count, or something with a floor or a ceiling; perhaps rounded."""
    y, kind = (y - y.mean()) / (y.std() + 1e-9), draw.rng.random()
    if kind < 0.33:
        y = y + draw.size(2, 30)
    elif kind < 0.72:
        y = np.exp((y * draw.size(0.08, 1.1)).clip(-8, 8))
    elif kind < 0.78:
        y = (y + draw.between(-0.3, 1.8)).clip(0)
    elif kind < 0.80:
        y = (y + 3).clip(0, draw.between(3.3, 4.5))
    elif kind < 0.92:
        return _counts(draw, np.exp((y * draw.size(0.05, 1)).clip(-5, 4)) * draw.size(0.5, 300))
    else:
        y = y + draw.rng.normal()
    if draw.chance(0.12):
        grain = np.abs(np.diff(y)).mean() * draw.size(0.1, 2) + 1e-9
        y = (y / grain).round() * grain
    if draw.chance(0.04):  # outages
        y = y * (draw.shocks(draw.size(0.002, 0.02), draw.size(0.2, 3)) ** 2 < 0.1)
    return y


def _counts(draw: Signals, rate: np.ndarray) -> np.ndarray:
    shape = draw.size(1, 200)
    return draw.rng.poisson(rate * draw.rng.gamma(shape, 1 / shape, draw.length)).astype(float)


def _with_gaps(draw: Signals, y: np.ndarray) -> np.ndarray:
    run = draw.size(1, min(50, draw.length / 10)) if draw.chance(0.5) else 1
    spell = np.cumsum(draw.rng.random(draw.length) < 1 / run)
    is_missing = (draw.rng.random(spell[-1] + 1) < draw.size(0.01, 0.3))[spell]
    return np.where(is_missing & (draw.time > 0), np.nan, y)


class Family(NamedTuple):
    """The series of one step."""

    share: float  # of the training windows
    cycles: Cycles  # the calendar's
    lengths: tuple[int, int]
    horizons: tuple[int, ...]
    kinds: dict[Any, int]  # functions such as `daily`, and their odds

    def simulate(self, rng: np.random.Generator, length: int) -> np.ndarray:
        odds, draw = np.cumsum(list(self.kinds.values())), Signals(rng, length)
        y = list(self.kinds)[np.searchsorted(odds, draw.between(0, odds[-1]))](draw, self.cycles)
        return _with_gaps(draw, y) if draw.chance(0.12) else y


_SLOW = {economic: 88, prices: 4, intermittent: 5}
_DAILY = {daily: 60, prices: 12, outbreak: 14, intermittent: 7, sensor: 5, clockwork: 2}
_FAST = {intraday: 72, clockwork: 16, sensor: 8, intermittent: 3, prices: 1}
_ANY = {clockwork: 55, sensor: 30, economic: 5, prices: 4, intermittent: 3, outbreak: 3}

FAMILIES = (
    Family(0.07, (), (12, 70), (6, 6, 10), _SLOW | {intermittent: 1, outbreak: 2}),
    Family(0.07, (4,), (16, 160), (8, 8, 12), _SLOW | {intermittent: 1}),
    Family(0.19, (12,), (24, 500), (12, 18, 24), _SLOW | {intermittent: 12}),
    Family(0.07, (YEAR / 7,), (50, 900), (8, 13, 13, 52), _SLOW | {prices: 12, outbreak: 3}),
    Family(0.09, (7, YEAR), (40, 400), (14, 30, 60), _DAILY),
    Family(0.10, (7, YEAR), (400, 3000), (14, 30, 60, 120), _DAILY | {outbreak: 0, daily: 90}),
    Family(0.02, (5, YEAR * 5 / 7), (100, 1500), (10, 30), {prices: 70, daily: 30}),
    Family(0.03, (12, 84), (150, 1500), (6, 24), _FAST),
    Family(0.18, (24, 168), (150, 2500), (12, 24, 48, 48, 48, 480), _FAST),
    Family(0.04, (48, 336), (400, 4000), (24, 48, 48, 480), _FAST),
    Family(0.03, (96, 672), (600, 6000), (24, 48, 96, 720), _FAST),
    Family(0.03, (288, 2016), (1500, 12000), (48, 48, 288, 720), _FAST),
    Family(0.04, (), (50, 1000), (12, 24, 60), _ANY),
    Family(0.04, (8640, 60480), (1000, 8000), (60, 60, 720), _ANY),
)
