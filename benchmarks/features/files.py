"""Reading and writing."""

import pandas as pd

import polyad
from benchmarks.features import inputs
from benchmarks.features.feature import Race, listing
from benchmarks.scale import local_cluster

FEATURES = []
feature = listing(FEATURES)


def _grouped(table):
    """Coordinates and counts, as a user of pandas makes them."""
    sizes = table.groupby(["who", "what", table["time"].dt.floor("D")]).size()
    return sizes.index.codes, sizes.to_numpy()


@feature("read, CSV", "pandas")
def read_csv(size, seed, folder):
    path = inputs.events_file(size, seed, folder)
    return Race(
        lambda: polyad.read(path, inputs.MODES),
        lambda: _grouped(pd.read_csv(path, parse_dates=["time"])),
    )


@feature("read, Parquet", "pandas")
def read_parquet(size, seed, folder):
    inputs.events(size, seed).to_parquet(path := folder / "events.parquet")
    return Race(lambda: polyad.read(path, inputs.MODES), lambda: _grouped(pd.read_parquet(path)))


@feature("read_sharded, and its two workers' start")
def read_sharded(size, seed, folder):
    inputs.events(size, seed).to_parquet(path := folder / "events.parquet")

    def read():
        with local_cluster(2, folder, "4GB") as client:
            polyad.read_sharded(path, inputs.MODES, client=client)

    return Race(read)


@feature("read, data frame", "pandas")
def read_frame(size, seed, folder):
    table = inputs.events(size, seed)
    return Race(lambda: polyad.read(table, inputs.MODES), lambda: _grouped(table))


@feature("read, workbook of a tenth the rows", "pandas")
def read_workbook(size, seed, folder):
    table, path = inputs.events(size, seed), folder / "events.xlsx"
    table[: len(table) // 10].to_excel(path, index=False)
    return Race(lambda: polyad.read(path, inputs.MODES), lambda: _grouped(pd.read_excel(path)))


@feature("read, sptensor", "pyttb")
def read_text(size, seed, folder):
    import pyttb

    pyttb.export_data(inputs.as_pyttb(inputs.counts(size, seed)), path := str(folder / "counts"))
    return Race(lambda: polyad.read(path, index_base=1), lambda: pyttb.import_data(path))


@feature("write, tensor", "pyttb")
def write_tensor(size, seed, folder):
    import pyttb

    tensor, path = inputs.counts(size, seed), str(folder / "counts.tns")
    theirs = inputs.as_pyttb(tensor)
    return Race(lambda: polyad.write(path, tensor), lambda: pyttb.export_data(theirs, path))


@feature("write, ktensor", "pyttb")
def write_model(size, seed, folder):
    import pyttb

    model, path = inputs.long_model(size, seed), str(folder / "model.ktns")
    theirs = model.to_pyttb()
    return Race(lambda: polyad.write(path, model), lambda: pyttb.export_data(theirs, path))


@feature("write, scores", "pandas")
def write_scores(size, seed, folder):
    fit, path = inputs.fitted(size, seed), folder / "scores.csv"
    scores = fit.score(fit.tensor)
    return Race(lambda: polyad.write(path, scores), lambda: scores.to_csv(path, index=False))


@feature("read_model", "pyttb")
def read_model(size, seed, folder):
    import pyttb

    pyttb.export_data(inputs.long_model(size, seed).to_pyttb(), path := str(folder / "model"))
    return Race(lambda: polyad.read_model(path), lambda: pyttb.import_data(path))


@feature("Fit.save, with calibration")
def save(size, seed, folder):
    fit = inputs.fitted(size, seed)
    return Race(lambda: inputs.untouched(fit).save(folder / "model.npz"))


@feature("load")
def load(size, seed, folder):
    inputs.fitted(size, seed).save(path := folder / "model.npz")
    return Race(lambda: polyad.load(path))
