"""Public holidays as known features, from the `holidays` package."""

import numpy as np
from jaxtyping import Float

from rnn_jax.errors import InputError, require
from rnn_jax.io.series import Dataset
from rnn_jax.io.step import DAY, WEEK

HOLIDAY_FEATURES = 4


def holiday_features(dataset: Dataset, place: str | None) -> Float[np.ndarray, "steps features"]:
    """A holiday, the days before and after one, and a working day between one and a weekend.

    A step of several days has their sums. `place` is a country's code, as in FR or US-CA.
    """
    if not place:
        return np.zeros((len(dataset.times), 0), np.float32)
    step = dataset.step
    require(
        step.duration and step.duration <= WEEK,
        f"data.holidays needs dates at most a week apart, but the step is {step}. Leave it out.",
    )
    dates = dataset.times.tz_localize(None).to_numpy().astype("datetime64[D]")
    day = np.timedelta64(1, "D")
    days = np.arange(dates.min() - day, dates.max() + 9 * day, day)
    is_holiday, is_weekend = _days_off(place, days)
    before, after = np.roll(is_holiday, -1), np.roll(is_holiday, 1)
    bridge = (before & np.roll(is_weekend, 1)) | (after & np.roll(is_weekend, -1))
    by_day = np.column_stack([is_holiday, before, after, bridge & ~is_holiday & ~is_weekend])
    at, span = (dates - days[0]).astype(int), max(1, step.size // DAY)
    return by_day[at[:, None] + np.arange(span)].sum(axis=1, dtype=np.float32)


def _days_off(place: str, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import holidays  # slow to import

    country, _, region = place.partition("-")
    years = range(days[0].item().year, days[-1].item().year + 1)
    try:
        calendar = holidays.country_holidays(country.upper(), region or None, years=years)
    except NotImplementedError as error:
        raise InputError(
            f"data.holidays: {error}. Give a country's ISO code, with a region's if you like, "
            "such as FR or US-CA."
        ) from error
    is_weekend = np.isin(
        (days.astype(int) + 3) % 7, list(calendar.weekend)
    )  # 1970 began on a Thursday
    return np.isin(days, np.array(list(calendar), "datetime64[D]")), is_weekend
