import itertools

import numpy as np
import pandas as pd
import pytest

import polyad
from tests.monitoring.streams import events, fitted, rates

GRID = pd.DataFrame(
    itertools.product([f"u{at}" for at in range(12)], range(8)), columns=["user", "item"]
)


@pytest.mark.parametrize(("date", "day"), [("2024-02-26", 56), ("2024-03-02 13:00", 61)])
def test_predictions_are_near_the_true_rates(monitor, date, day):
    expected = monitor.predict(GRID.assign(time=date))
    assert not len(monitor.predict(GRID[:0]))
    assert np.abs(expected - rates(day).ravel()).sum() < 0.08 * rates(day).sum()


@pytest.mark.parametrize("by", [["user"], ["item"], ["user", "item"]])
def test_the_parts_of_a_forecast_add_up(monitor, by):
    totals = monitor.forecast(3).set_index("time:day")["expected"]
    parts = monitor.forecast(3, by).groupby("time:day", observed=True)["expected"].sum()
    assert parts.index.tolist() == ["2024-02-26", "2024-02-27", "2024-02-28"]
    assert (parts / totals).between(0.98, 1 + 1e-6).all()


def test_intervals_cover_nine_in_ten(monitor):
    covered = {(): [], ("user",): []}
    for day in range(56, 116):
        new = events(day, day + 1)
        for by, hits in covered.items():
            table = monitor.forecast(1, by)
            counts = table["user"].map(new["user"].value_counts()).astype(float) if by else len(new)
            hits += list((table["low"] <= counts) & (counts <= table["high"]))
        monitor.update(new)
    assert all(0.82 < np.mean(hits) < 0.99 for hits in covered.values())


def test_newcomers_get_the_share_that_they_have_had():
    table = events(0, 30)
    table.loc[::10, "user"] = table.index[::10].astype(str)
    monitor = polyad.Monitor(fitted(table))
    grid = pd.MultiIndex.from_product([table["user"].unique(), range(8)], names=["user", "item"])
    known = monitor.predict(grid.to_frame().assign(time="2024-01-31")).sum()
    assert known / monitor.forecast(1)["expected"][0] == pytest.approx(0.9, abs=0.06)
    assert monitor.predict(GRID[:1].assign(user="nobody", time="2024-01-31")) > 0


def test_the_components_move_with_the_data_and_take_new_labels(monitor, fit, tmp_path):
    monitor.update(events(56, 256).replace({"user": {"u0": "new"}}))
    now = monitor.fit
    assert now.model.modes[2].labels[-1] == "2024-09-12"
    users = dict(
        zip(now.model.modes[0].labels, now.model.factors[0] @ now.model.shares, strict=True)
    )
    assert users["new"] > 3 * users["u0"]
    items = [polyad.Model(each.model.shares, [each.model.factors[1]] * 2) for each in (fit, now)]
    assert polyad.match_score(*items) > 0.9
    now.save(tmp_path / "m.npz")
    assert "Updated by a monitor" in str(polyad.load(tmp_path / "m.npz"))
    assert not now.score(events(256, 257).replace({"user": {"u0": "new"}})).empty
