"""Every example in the manual runs, and its links lead somewhere."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import polyad
from polyad.cli import app, main
from tests.running import posix_only

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("polyad ")]


def run_page(page, **names):
    exec("\n".join(blocks(page, "python")), names)
    return names


def run_commands(page):
    for words in commands(page):
        if words[0] == "experiment":  # They take up to an hour; small ones have their own tests.
            app.parse_args(words, exit_on_error=False)
        else:
            with pytest.raises(SystemExit) as end:
                main(words)
            assert (end.value.code or 0) <= (words[0] == "watch"), words


def events(names, first_day, seed):
    random = np.random.default_rng(seed)
    first, second = polyad.planted((8, 9), 2, 600, seed=0).tensor.coords.T.repeat(9, axis=1)
    times = np.datetime64(first_day) + random.integers(28 * 24, size=len(first)).astype("m8[h]")
    return pd.DataFrame(dict(zip(names, [first, second, times.astype("M8[s]")], strict=True)))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The files that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    for name, day in ("flights", "2013-01-07"), ("next_month", "2013-02-04"):
        events(["origin", "dest", "time_hour"], day, len(name)).to_csv(f"{name}.csv", index=False)
    for name, day in ("events", "2013-01-07"), ("new", "2013-02-04"):
        Path(name).mkdir()
        events(["user", "item", "time"], day, len(name)).to_parquet(f"{name}/1.parquet")
    np.save("tensor.npy", spiked := polyad.pca.spiked(12, 3, c=5, seed=0)[0])
    polyad.write("tensor.tns", polyad.SparseTensor.from_dense(spiked))


@pytest.mark.filterwarnings("ignore::polyad.EmptyComponentWarning")
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if (blocks(p, "python") or commands(p)) and p.name != "tutorial.md"],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run_and_their_assertions_hold(page, folder, request):
    array = polyad.planted((9, 8, 7), 3, 9000, boost=5, seed=0).model.to_dense()
    given = {
        "polyad": polyad,
        "masked_array": np.ma.masked_array(
            array, np.random.default_rng(0).random(array.shape) < 0.1
        ),
        "frame": pd.DataFrame({"sender": ["a", "b"], "recipient": "c", "messages": [1, 2]}),
    }
    if page.name == "scale.md":
        given["client"] = request.getfixturevalue("client")
    run_page(page, **given)
    run_commands(page)


@posix_only
def test_the_tutorial_finds_the_blizzard(reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flights.csv.gz").symlink_to(reference / "data/flights_nyc2013.csv.gz")
    names = run_page(ROOT / "docs/tutorial.md")
    short = names["days"].query("direction == 'fewer'")["time_hour:day"]
    assert set(short[:2]) == {"2013-02-08", "2013-02-09"}
    assert "2013-02-09" in Path("flights.html").read_text(encoding="utf-8")
    assert names["later"]["p_value"].lt(0.01).mean() < 0.03

    Path("flights.csv.gz").unlink()
    names["table"][:5000].to_csv("flights.csv.gz", index=False)
    run_commands(ROOT / "docs/tutorial.md")


def test_the_readmes_picture_can_be_drawn_again(tmp_path, monkeypatch):
    from matplotlib import pyplot

    monkeypatch.setattr(sys, "argv", ["", tmp_path / "flights.png"])
    runpy.run_path(str(ROOT / "examples/flights_picture.py"))
    pyplot.close("all")
    drawn, published = (pyplot.imread(path) for path in (sys.argv[1], ROOT / "docs/flights.png"))
    assert drawn.shape == published.shape
    # Fonts differ between systems, so only the bars and lines are compared: they are blue.
    ours, theirs = (each[..., 2] - each[..., 0] > 0.3 for each in (drawn, published))
    assert (ours & theirs).sum() > 0.85 * (ours | theirs).sum()


def test_the_api_reference_is_up_to_date():
    writer = runpy.run_path(str(ROOT / "docs/write_api.py"))
    assert writer["PAGE"].read_text(encoding="utf-8") == writer["page"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    text = page.read_text(encoding="utf-8")
    assert set(re.findall(r"```(\w+)", text)) <= {"python", "pycon", "sh", "text"}
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
