import numpy as np
import pandas as pd
import pytest
from scipy import stats

import polyad
from polyad.kernels.stream.tails import all_surprises
from polyad.monitoring.reasons import leading
from tests.monitoring.streams import MODES, START, events, fitted, flags


def flood(day, size, user="eve", items=(1,)):
    time = START + pd.Timedelta(days=day, hours=12)
    return pd.DataFrame({"user": user, "item": np.resize(items, size), "time": time})


@pytest.mark.parametrize(("mean", "dispersion"), [(0.2, 3), (8, 1.5), (300, 20)])
def test_tails_are_those_of_the_negative_binomial(mean, dispersion):
    law = stats.nbinom(mean / (dispersion - 1), 1 / dispersion)
    counts = np.array([*law.isf([1e-4, 1e-9]), 0.0])
    exact = -np.append(law.logsf(counts[:2] - 1) - law.logsf(0), law.logpmf(0))
    found = np.empty(3)
    all_surprises(counts, *(np.full(3, float(x)) for x in (mean, dispersion, 1e9)), found)
    np.testing.assert_allclose(found, exact, rtol=0.02)


def test_an_ordinary_stream_has_a_row_for_each_cell_and_hardly_a_flag(monitor):
    new = events(56, 116)
    alerts = monitor.update(new)
    cells = alerts.dropna().query("observed > 0")
    days = new["time"].dt.strftime("%Y-%m-%d")
    assert cells.set_index(["user", "item", "time:day"])["observed"].to_dict() == (
        new.groupby(["user", "item", days]).size().to_dict()
    )
    assert 0.0002 < (alerts["p_value"] < 0.01).mean() < 0.015
    assert alerts[alerts["flagged"]]["time:day"].nunique() <= 4


def test_a_flood_from_a_new_user_comes_first_and_spares_the_others(monitor):
    alerts = monitor.update(pd.concat([events(56, 58), flood(56, 5000)]))
    assert alerts["user"][0] == "eve"
    cells = {each for each in flags(alerts) if None not in each}
    assert cells == {("eve", 1, "2024-02-26", "more")}
    assert not any("fewer" in each for each in flags(alerts))


def test_a_flood_in_one_of_two_labels_is_no_shortfall_of_the_other():
    table = events(0, 30).assign(item=lambda rows: rows["item"] % 2)
    monitor = polyad.Monitor(fitted(table[table["time"] < "2024-01-29"], ["item", "time:day"], 1))
    alerts = monitor.update(pd.concat([table[table["time"] >= "2024-01-29"], flood(28, 9000)]))
    assert alerts[alerts["flagged"]].dropna()["item"].tolist() == [1]


def test_a_scan_is_flagged_by_its_distinct_cells_which_point_to_it(monitor):
    alerts = monitor.update(pd.concat([events(56, 58), flood(56, 60, "u3", range(100, 160))]))
    scan = alerts[alerts["item"].astype(float) >= 100].dropna()
    assert scan["flagged"].sum() == 60
    assert alerts["flagged"].equals(alerts["q_value"] <= 0.05)
    assert scan["reason"].astype(str).str.match(r"with user u3, which had 6\d distinct cells").all()
    assert ("u3", None, "2024-02-26", "more") in flags(leading(alerts))


def test_a_silent_label_and_a_silent_day_are_flagged(monitor):
    new = events(56, 58)
    found = flags(monitor.update(new[new["user"] != "u2"], until="2024-02-28"))
    assert {("u2", None, "2024-02-26", "fewer"), (None, None, "2024-02-28", "fewer")} <= found
    assert {user for user, *_ in found} == {"u2", None}


def test_an_incident_is_not_the_baseline_but_a_lasting_change_is(monitor):
    cell = pd.DataFrame({"user": ["u1"], "item": 1, "time": "2024-02-28"})
    (before,) = monitor.predict(cell)
    monitor.update(pd.concat([events(56, 58), flood(56, 5000, "u1")]))
    assert monitor.predict(cell) == pytest.approx(before, rel=0.5)
    floods = [flood(day, 500, "u1") for day in range(58, 100)]
    alerts = monitor.update(pd.concat([events(58, 100), *floods]))
    days = sorted(day for user, item, day, _ in flags(alerts) if (user, item) == ("u1", 1))
    assert days[:3] == ["2024-02-28", "2024-02-29", "2024-03-01"]
    assert days[-1] < "2024-03-22"
    assert monitor.predict(cell.assign(time="2024-04-10")) == pytest.approx(500, rel=0.3)


def test_a_new_weekly_habit_stops_being_flagged(monitor):
    floods = [flood(day, 300, "u1") for day in range(58, 128, 7)]
    alerts = monitor.update(pd.concat([events(56, 128), *floods]))
    days = sorted(day for user, item, day, _ in flags(alerts) if (user, item) == ("u1", 1))
    assert days[0] == "2024-02-28"
    assert days[-1] < "2024-04-20"


def test_a_model_without_its_data_can_begin(fit, tmp_path):
    fit.save(tmp_path / "m.npz")
    monitor = polyad.Monitor(polyad.load(tmp_path / "m.npz"))
    alerts = monitor.update(pd.concat([events(56, 70), flood(60, 2000)]))
    assert {day for *_, day, _ in flags(alerts)} == {"2024-03-01"}


@pytest.mark.parametrize("unit", ["hour", "week", "month"])
@pytest.mark.parametrize(
    "others", [["user"], ["item", "user", "time:hour_of_day"], [*"abcd", "user"]]
)
def test_any_unit_and_order(unit, others, tmp_path):
    table = events(0, 6 if unit == "hour" else 200)[:: 1 if unit == "hour" else 10]
    table = table.assign(**{name: table["item"] % (2 + at) for at, name in enumerate("abcd")})
    old, new = table[: len(table) * 3 // 4], table[len(table) * 3 // 4 :]
    polyad.Monitor(fitted(old, [f"time:{unit}", *others], 1)).save(tmp_path / "s.npz")
    monitor = polyad.load(tmp_path / "s.npz")
    alerts = monitor.update(pd.concat([new, new.tail(1).assign(user="eve").iloc[[0] * 5000]]))
    assert (alerts["user"][0], alerts["flagged"][0]) == ("eve", True)
    assert np.isfinite(alerts[["expected", "score", "p_value", "q_value"]]).all(axis=None)
    assert (monitor.predict(new) > 0).all()
    assert monitor.fit.model.modes[0].unit == unit
    assert len(monitor.forecast(2, "user")) == 2 * 13


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda m: polyad.Monitor(fitted(events(0, 2), ["user", "item"])), "mode of dates"),
        (lambda m: m.update(until="soon"), "until must be a date"),
        (lambda m: m.update(pd.DataFrame({"user": ["a"]})), "no column 'item'"),
        (lambda m: m.predict(pd.DataFrame({"user": ["a"]})), "no column 'item'"),
        (lambda m: m.predict(flood(60, 2).assign(user=["a", None])), "need a value in 'user'"),
        (lambda m: m.update(flood(20_000, 1)), "correct those dates"),
        (lambda m: m.forecast(by=["where"]), "no one mode is named"),
        (lambda m: m.update(polyad.read(flood(60, 1).assign(n=1e20), MODES, "n")), "counts up to"),
        (lambda m: m.forecast(0), "bins must"),
    ],
)
def test_bad_questions_change_nothing(monitor, ask, cause):
    before = monitor.forecast()
    with pytest.raises(ValueError, match=cause):
        ask(monitor)
    pd.testing.assert_frame_equal(monitor.forecast(), before)
