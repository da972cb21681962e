"""The leaderboards' scores, against their definitions."""

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from rnn_jax.evaluation.leaderboard import season_of
from rnn_jax.io.step import Step
from tests.helpers import hourly_frame

DECILES = [level / 10 for level in range(1, 10)]


@pytest.mark.parametrize(
    "step, season",
    [
        ("1y", 1),
        ("1q", 4),
        ("1mo", 12),
        ("1w", 1),
        ("1d", 1),
        ("1h", 24),
        ("15min", 96),
        ("10s", 360),
    ],
)
def test_seasons_are_the_benchmarks(step, season):
    assert season_of(Step.parse(step)) == season


def test_scores_follow_their_definitions_and_join_published_ones(cli, tmp_path):
    series = {"a": hourly_frame(gaps=[(30, 3), (397, 1)]), "b": hourly_frame(380, seed=1)}
    series["b"]["load"] *= 10
    pd.concat(series, names=["id"]).reset_index(0).to_csv(tmp_path / "a.csv", index=False)
    settings = {"model.quantiles": DECILES, "model.hidden": 4, "train.epochs": 1}
    data = {"path": tmp_path / "a.csv", "id": "id", "history": 12, "horizon": 2}
    out = tmp_path / "run"
    run = rnn_jax.sweep(
        None, {"model": ["gru", "naive"]}, settings, split=[-1, 20, 6], out=out, **data
    )
    (tmp_path / "p.csv").write_text("task,model,mase,wql\na: load,Big,2,0.5\nother,Big,1,1\n")
    status, output = cli("leaderboard", out, f"published={tmp_path / 'p.csv'}", "reference=Big")
    assert status == 0, output
    table = pd.read_csv(out / "leaderboard.csv").set_index("model")
    assert sorted(table.index) == ["Big (published)", "gru", "naive"]

    rows, scaled, losses, sizes = run.predictions("t000"), [], [], []
    for name, frame in series.items():
        for origin in frame.index[[-7, -5, -3]]:
            scale = frame["load"][: origin + 1].diff(24).abs().mean()
            own = rows[(rows["series"] == name) & (rows["origin"] == frame["time"][origin])]
            for row in own.dropna().to_dict("records"):
                y = row["actual"]
                scaled.append(abs(y - row["q0.5"]) / scale)
                losses += [2 * (y - row[f"q{q}"]) * (q - (y < row[f"q{q}"])) for q in DECILES]
                sizes += [abs(y)] * 9
    assert len(scaled) == 11
    assert table["mase"]["gru"] == pytest.approx(np.mean(scaled))
    assert table["wql"]["gru"] == pytest.approx(sum(losses) / sum(sizes))
    assert f"{np.mean(scaled) / 2:.3f}" in output.partition("mase over Big")[2]

    for option, cause in [("reference=x", "no model 'x'"), ("published=x.csv", "no file")]:
        status, output = cli("leaderboard", out, option)
        assert status == 2 and cause in output
