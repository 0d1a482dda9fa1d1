"""`Monitor` on real streams, beside a decayed GROUP BY, refits, MIDAS-F and GenTen's online GCP."""

import itertools
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import polyad
from benchmarks import general_peers
from benchmarks.measuring import Table, seconds
from benchmarks.scoring import STREAMS, cells_of
from polyad.scoring.fold_in import aligned, folded_in
from polyad.tensor.model import smoothed

UNITS = {"hour": "h", "day": "D", "week": "W"}


class Stream(NamedTuple):
    name: str
    cells: pd.DataFrame  # the modes as codes, time, n
    unit: str
    start: str
    rank: int

    @property
    def modes(self):
        return list(self.cells.columns[:-2])

    def read(self, cells):
        return polyad.read(cells, [*self.modes, f"time:{self.unit}"], "n")

    def fit(self, rank=None):
        return polyad.fit(
            self.read(self.cells.query("time < @self.start")), rank or self.rank, seed=0
        )

    def later(self):
        return self.cells.query("time >= @self.start").groupby("time")


def _stream(name, table, modes, unit, start, rank):
    codes = pd.factorize(table[modes].to_numpy().ravel())[0].reshape(len(table), -1)
    rows = pd.DataFrame(codes, columns=modes)
    rows["time"] = table["time"].dt.to_period(UNITS[unit]).dt.start_time.to_numpy()
    rows["n"] = table["n"].to_numpy() if "n" in table else 1
    return Stream(name, rows.groupby([*modes, "time"], as_index=False).sum(), unit, start, rank)


def _streams(options):
    """Constants were chosen on the first five. The others played no part in that."""
    if "POLYAD_REFERENCE" not in os.environ:
        print("(skipping the streams: POLYAD_REFERENCE is not set)")
        return
    folder = Path(os.environ["POLYAD_REFERENCE"])

    def tensor(name, first, unit):
        found = polyad.read(folder / f"data/{name}.tns.gz")
        times = pd.Timestamp(first) + pd.to_timedelta(found.coords[:, -1], UNITS[unit])
        return pd.DataFrame(
            {"a": found.coords[:, 0], "b": found.coords[:, 1], "time": times, "n": found.values}
        )

    for name, stream in STREAMS.items():
        if name != "DARPA" and options.only in name:
            rank = 50 if name == "icews14" else 20
            yield _stream(name, cells_of(name), stream.modes, stream.unit, stream.start, rank)
    if options.only in "hospital":
        table = pd.read_csv(folder / "data/hospital_contacts.csv.gz")
        table["time"] = pd.Timestamp("2010-12-06 13:00") + pd.to_timedelta(table["seconds"], "s")
        yield _stream("hospital", table, ["person_a", "person_b"], "hour", "2010-12-09", 10)
    if options.only in "taxis":
        table = tensor("nyc_taxi", "2018-05-01", "hour").query("time < '2018-05-26'")
        yield _stream("taxis", table, ["a", "b"], "hour", "2018-05-22", 10)
    if options.only in "US flights":
        table = tensor("flights_us2001", "2001-01-01", "day")
        yield _stream("US flights", table, ["a", "b"], "day", "2001-05-01", 10)


def _group_by_losses(stream):
    """For each bin and setting, the nats of its known cells; and those cells."""
    cells, modes = stream.cells, stream.modes
    cell = cells.groupby(modes).ngroup().to_numpy()
    columns = [cell, *(cells[mode].to_numpy() for mode in modes)]
    step, period = pd.Timedelta(1, UNITS[stream.unit]), {"hour": 24, "day": 7}.get(stream.unit, 1)
    for at, now in stream.later():
        past = np.flatnonzero(cells["time"] < at)
        known = now[np.all([np.isin(now[m], cells[m].to_numpy()[past]) for m in modes], axis=0)]
        ages, counts = ((at - cells["time"][past]) / step).to_numpy(), cells["n"].to_numpy()[past]
        losses = []
        for half_life, seasonal in itertools.product((3, 10, 30, 1e6), (0, 5)):
            weights = counts * (
                0.5 ** (ages / half_life) * (1 + seasonal * (ages % period == 0)) + 1e-3
            )
            sums = [np.bincount(each[past], weights, each.max() + 1) for each in columns]
            own, *marginals = (s[each[known.index]] for s, each in zip(sums, columns, strict=True))
            base = np.prod(np.array(marginals) / weights.sum(), axis=0)
            for discount, prior in itertools.product((0.2, 0.5, 0.8), (0, 0.03, 0.1, 0.3, 1)):
                spare = discount * np.minimum(sums[0], 1).sum() + prior * weights.sum()
                shares = (
                    (own - discount * np.minimum(own, 1) + spare * base)
                    / weights.sum()
                    / (1 + prior)
                )
                losses.append(-np.log(shares * known["n"].sum() / now["n"].sum()) @ known["n"])
        yield losses, known


def _watched(stream, rank, known):
    """The nats of the known cells, the share of totals covered, and that of rows flagged."""
    monitor, nats, covered, flags = polyad.Monitor(stream.fit(rank)), 0.0, [], []
    for (at, now), rows in zip(stream.later(), known, strict=True):
        totals = monitor.forecast(24)
        total = totals[pd.to_datetime(totals.iloc[:, 0].astype(str)) == at].iloc[0]
        if len(rows):
            nats -= np.log(monitor.predict(rows) / total["expected"]) @ rows["n"]
        covered.append(total["low"] <= now["n"].sum() <= total["high"])
        flags.append(monitor.update(now)["flagged"])
    return nats, np.mean(covered), pd.concat(flags).mean()


def next_bin(options):
    table = Table(
        "Nats an event, one bin ahead: no more than the best GROUP BY",
        *("Stream", "Monitor", "At rank 1", "GROUP BY", "Totals covered", "Rows flagged"),
    )
    for stream in _streams(options):
        losses, known = zip(*_group_by_losses(stream), strict=True)
        events, best = sum(rows["n"].sum() for rows in known), np.sum(losses, axis=0).min()
        (nats, covered, flagged), (plain, *_) = (_watched(stream, r, known) for r in (None, 1))
        figures = (f"{each / events:.3f}" for each in (nats, plain, best))
        table.row(stream.name, *figures, f"{covered:.0%}", f"{flagged:.2%}", met=bool(nats <= best))
    return table


def _folded_losses(models, new):
    """Nats an event of the cells that all models know, with the new bins' weights fitted."""
    axis = new.order - 1
    is_known = np.all([~aligned(model, new, axis).unseen.any(axis=1) for model in models], axis=0)
    new = polyad.SparseTensor(new.coords[is_known], new.values[is_known], new.shape, new.modes)
    for model in models:
        known = aligned(model, new, axis).known
        rates = folded_in(smoothed(model.normalised()), known, axis).values_at(known.coords)
        yield (
            -np.log(rates / known.marginal(axis)[known.coords[:, axis]])
            @ known.values
            / known.total
        )


def updating(options):
    """All but the last seven bins are learned, and those judge the components."""
    table = Table(
        "Components: within 0.02 nats of a refit and 50 times faster; ten times online GCP",
        *("Stream", "Nats: refit", "Not updated", "Monitor", "Online GCP"),
        *("ms a bin", "Refit over that", "Online GCP over that"),
    )
    for stream in _streams(options):
        times = [at for at, _ in stream.later()]
        cells, fit = stream.cells, stream.fit()
        is_held = cells["time"] >= times[-7]
        learned, everything = (
            stream.read(cells[~is_held & (cells["time"] >= stream.start)]),
            stream.read(cells[~is_held]),
        )
        polyad.Monitor(fit).update(learned)
        monitor = polyad.Monitor(fit)
        own = seconds(lambda m=monitor, new=learned: m.update(new)) / learned.shape[-1]
        refit = polyad.fit(everything, stream.rank, seed=0)
        known = aligned(fit.model, learned, learned.order - 1).known
        online = general_peers.pygenten_online(fit.tensor, fit.model, known)
        models = [refit.model, fit.model, monitor.fit.model, *(model for _, model in online)]
        best, stale, ours, *theirs = _folded_losses(models, stream.read(cells[is_held]))
        # Its quickest setting that is as good, or else its best.
        _, took, nats = min(
            (max(each, ours), t, each) for each, (t, _) in zip(theirs, online, strict=True)
        )
        ratios = refit.seconds / own, took / learned.shape[-1] / own
        table.row(
            stream.name,
            *(f"{each:.3f}" for each in (best, stale, ours, nats)),
            f"{1e3 * own:.2f}",
            *(f"{each:,.0f}" for each in ratios),
            met=bool(ours <= best + 0.02 and ratios[0] >= 50 and ratios[1] >= 10),
        )
    return table


def _area(is_true, scores, weights):
    order = stats.rankdata(scores, "dense") - 1
    true, false = (np.bincount(order, weights * side) for side in (is_true, ~is_true))
    return (true @ (false.cumsum() - false / 2)) / true.sum() / false.sum()


def _midas(program, events):
    """The program reads "source destination time" lines, and writes its seconds and the scores."""
    ids = pd.factorize(events[["src", "dst"]].to_numpy().ravel())[0].reshape(-1, 2)
    ticks = pd.factorize(events["time"], sort=True)[0] + 1
    with tempfile.TemporaryFile("w+") as lines:
        pd.DataFrame(np.column_stack([ids, ticks])).to_csv(
            lines, sep=" ", header=False, index=False
        )
        lines.seek(0)
        took, *scores = subprocess.run(
            [program], stdin=lines, capture_output=True, check=True
        ).stdout.split()
    return float(took), np.array(scores, float)


def midas(options):
    table = Table(
        "DARPA 1998: no slower than MIDAS-F", "Method", "AUC of cells", "AUC of events", "Seconds"
    )
    if "POLYAD_REFERENCE" not in os.environ:
        print("(skipping darpa1998: POLYAD_REFERENCE is not set)")
        return table
    events = pd.read_parquet(Path(os.environ["POLYAD_REFERENCE"], "streams/darpa1998.parquet"))
    peer, events["MIDAS-F"] = _midas(options.midas, events) if options.midas else (np.inf, 0.0)
    hours = events.astype({"src": str, "dst": str}).assign(time=events["time"].dt.floor("h"), n=1)
    cells = hours.groupby(["src", "dst", "time"], as_index=False).agg(
        {"n": "sum", "attack": "any", "MIDAS-F": "max"}
    )
    old, new, times = cells.query("time < '1998-06-15'"), cells.query("time >= '1998-06-15'"), []
    with warnings.catch_warnings(action="ignore"):
        fit = polyad.fit(polyad.read(old, ["src", "dst", "time:hour"], "n"), 10, seed=0)
        for _ in range(5):
            monitor, began = polyad.Monitor(fit), time.perf_counter()
            alerts = monitor.update(new)
            times.append(time.perf_counter() - began)
    alerts = alerts.dropna().astype({"src": str, "dst": str})
    new = new.merge(alerts.assign(time=pd.to_datetime(alerts["time:hour"].astype(str))))
    rows = [
        ("Monitor", "score", min(times)),
        ("The count itself", "n", 0),
        ("MIDAS-F", "MIDAS-F", peer),
    ]
    for name, column, took in rows[: 3 if options.midas else 2]:
        cells = new["attack"].to_numpy(), new[column]
        areas = [_area(*cells, 1), _area(*cells, new["n"].to_numpy())]
        if column == "MIDAS-F":  # It has a score for each event.
            own = events.query("time >= '1998-06-15'")
            areas[1] = _area(own["attack"].to_numpy(), own[column], 1)
        met = took <= peer if column == "score" and options.midas else None
        table.row(name, *(f"{each:.3f}" for each in areas), f"{took:.2f}", met=met)
    return table
