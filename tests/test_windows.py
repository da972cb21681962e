import jax
import numpy as np
import pandas as pd
import pytest

from rnn_jax.config.trial import RemoveConfig
from rnn_jax.data.periods import autocorrelation, find_periods
from rnn_jax.data.windows import gather, gather_targets
from rnn_jax.io.describe import longest_gaps
from rnn_jax.io.step import HOUR, Step
from rnn_jax.models.periodic.features import SeasonalFeatures
from tests.helpers import hourly_frame, problem_of

FILLS = ["linear", "spline", "fourier", "pad"]


def window(problem, origin):
    values = gather(problem.arrays, problem.spec, np.array([origin])).values
    return problem.preprocessing.unscale(values, problem.arrays, [origin], [0])[0, :, 0]


def test_windows_belong_to_the_part_that_holds_all_their_targets():
    train, valid, test = problem_of(hourly_frame(gaps=()), horizon=3).origins
    assert (train[0], train[-1], len(train)) == (11, 221, 211)
    assert (valid[0], valid[-1], test[0], test[-1]) == (224, 296, 299, 396)


@pytest.mark.parametrize(
    ("split", "first", "last"), [((100, 50, 30), 149, 177), ((-1, 50, 30), 369, 397)]
)
def test_whole_numbers_are_step_counts(split, first, last):
    assert problem_of(hourly_frame(gaps=()), split=split).origins.test[[0, -1]].tolist() == [
        first,
        last,
    ]


def test_scalers_come_from_observed_training_values():
    frame = hourly_frame()
    train = frame["load"][:225]
    standard, minmax = (
        problem_of(frame, scale=s).arrays.forward_filled[300, 0] for s in ("standard", "minmax")
    )
    assert standard == pytest.approx((frame["load"][300] - train.mean()) / train.std(ddof=0))
    assert minmax == pytest.approx((frame["load"][300] - train.min()) / (train.max() - train.min()))


@pytest.mark.parametrize("origin", [29, 31, 33, 36, 345])
def test_linear_fill_is_pandas_on_the_series_cut_at_the_origin(origin):
    frame = hourly_frame()
    expected = frame["load"][: origin + 1].interpolate().to_numpy()[-12:]
    np.testing.assert_allclose(window(problem_of(frame), origin), expected, rtol=1e-6)


def test_spline_is_a_cubic_once_both_later_points_are_known():
    frame = hourly_frame()
    problem, knots = problem_of(frame, fill="spline"), [28, 29, 33, 34]
    cubic = np.polynomial.Polynomial.fit(knots, frame["load"][knots], 3)
    np.testing.assert_allclose(window(problem, 34)[-5:-2], cubic(np.arange(30, 33)), rtol=1e-6)
    np.testing.assert_allclose(window(problem, 33), window(problem_of(frame), 33))


def test_fourier_fill_recovers_a_cycle_across_a_long_gap():
    truth = hourly_frame(gaps=())["load"].to_numpy()[340:352]
    errors = [
        abs(window(problem_of(hourly_frame(), fill=f), 351) - truth).max()
        for f in ("fourier", "linear")
    ]
    assert errors[0] < 4 < 8 < errors[1]


@pytest.mark.parametrize("fill", FILLS)
def test_no_window_sees_past_its_origin(fill):
    frame = hourly_frame(gaps=[(0, 2), (5, 1), (7, 9), (18, 1), (20, 15)])
    problem = problem_of(frame, fill=fill)
    shape = problem.spec._replace(short=True)
    for origin in range(40):
        for later in (np.nan, 1e3):
            dataset = problem_of(frame).dataset
            dataset.values[origin + 1 :] = later
            changed = gather(problem.preprocessing.arrays(dataset), shape, np.array([origin]))
            original = gather(problem.arrays, shape, np.array([origin]))
            jax.tree.map(np.testing.assert_array_equal, changed, original)
            assert np.isfinite(changed.values).all()


def test_filled_values_are_not_targets():
    problem = problem_of(hourly_frame())
    assert gather_targets(problem.arrays, problem.spec, np.array([28, 31]))[1][..., 0].tolist() == [
        [True, False],
        [False, True],
    ]


def test_memory_does_not_grow_with_history():
    sizes = [
        sum(a.nbytes for a in jax.tree.leaves(problem_of(hourly_frame(), history=h).arrays))
        for h in (4, 100)
    ]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("kind", ["random", "gaps"])
def test_removal_is_seeded_hidden_from_training_and_leaves_the_test_targets(kind):
    frame = hourly_frame(20_000, gaps=())
    whole, first, again, other = (
        problem_of(frame, remove=RemoveConfig(rate=rate, kind=kind, seed=seed))
        for rate, seed in [(0, 0), (0.15, 0), (0.15, 0), (0.15, 1)]
    )
    assert first.removed.mean() == pytest.approx(0.15, abs=0.001)
    assert (first.removed == again.removed).all() and (first.removed != other.removed).any()
    np.testing.assert_array_equal(first.actual("test"), whole.actual("test"))
    np.testing.assert_array_equal(first.units.deviation, whole.units.deviation)
    spoiled = frame.assign(load=frame["load"].mask(first.removed[:, 0], 7.0))
    hidden = problem_of(spoiled, remove=first.config.remove)
    jax.tree.map(np.testing.assert_array_equal, hidden.arrays, first.arrays)
    if kind == "gaps":
        first.dataset.values[first.removed] = np.nan
        lengths = [length for _, length in longest_gaps(first.dataset, 1000)]
        assert 5 <= min(lengths) < 20 and 85 < max(lengths) <= 100


def test_a_file_of_masks_says_what_is_removed(tmp_path):
    mask = np.arange(400) % 7 == 0
    pd.DataFrame({"gaps_05": 0, "load_gaps_15": 1 * mask}).to_csv(tmp_path / "m.csv", index=False)
    remove = RemoveConfig(rate=0.15, kind="gaps", masks=str(tmp_path / "m.csv"))
    assert (problem_of(hourly_frame(), remove=remove).removed[:, 0] == mask).all()


def test_autocorrelation_matches_statsmodels():
    from statsmodels.tsa.stattools import acf

    values = hourly_frame(gaps=())["load"].to_numpy()
    np.testing.assert_allclose(autocorrelation(values, 30), acf(values, adjusted=True, nlags=30))


def test_periods_are_found_where_there_are_some():
    rng, t, hourly = np.random.default_rng(0), np.arange(3000), Step("fixed", HOUR)
    noise, daily = rng.normal(0, 0.3, 3000), np.sin(2 * np.pi * t / 24)
    assert find_periods([daily + noise + t / 500], hourly) == (24,)
    assert find_periods([daily + noise + (t % 168 < 48)], hourly) == (24, 168)
    assert find_periods([np.sin(2 * np.pi * t / 11) + noise], Step("count")) == (11,)
    assert find_periods([noise], hourly) == find_periods([noise.cumsum()], hourly) == ()


@pytest.mark.parametrize("horizon", [2, 24, 25])
def test_the_look_back_averages_earlier_cycles_of_its_own_series_up_to_the_origin(horizon):
    frames = [hourly_frame(seed=seed).assign(site=f"s{seed}") for seed in range(2)]
    problem = problem_of(pd.concat(frames), id="site", horizon=horizon, lookback=True)
    problem = problem.with_features(SeasonalFeatures())
    assert problem.fitted_features["lookback"].tolist() == [24]
    own = frames[1]["load"]
    scaled = ((own - own[:225].mean()) / own[:225].std(ddof=0)).to_numpy()
    for step in (10, 78, 290, 399):
        earlier = [at for at in range(step, -1, -24) if at <= step - horizon][:8]
        seen = [(scaled[at], 0.8**k) for k, at in enumerate(earlier) if not np.isnan(scaled[at])]
        expected = sum(v * w for v, w in seen) / sum(w for _, w in seen) if seen else 0
        assert problem.arrays.features["lookback"][400 + step, 0, 0] == pytest.approx(
            expected, abs=1e-5
        )
