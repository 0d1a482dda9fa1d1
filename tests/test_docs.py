import re
from pathlib import Path

import pytest


def examples(page):
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("example", examples("fitting.md"), ids=["stages", "own stage"])
def test_examples_of_fitting_run(example):
    names = {}
    exec(example, names)
    assert names["fit"].model.weights.sum() == pytest.approx(names["X"].values.sum())


@pytest.mark.parametrize(
    "page", ["tensor-pca.md", "networks.md", "coming-from-pyttb.md", "losses.md", "scale.md"]
)
def test_pages_run_and_their_assertions_hold(page):
    script = "\n".join(examples(page))
    assert "assert " in script
    exec(script, {})


def test_the_tutorial_finds_the_blizzard(reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flights.csv.gz").symlink_to(reference / "data/flights_nyc2013.csv.gz")
    names = {}
    exec("\n".join(examples("tutorial.md")), names)
    short = names["days"].query("direction == 'fewer'")["time_hour:day"]
    assert set(short[:2]) == {"2013-02-08", "2013-02-09"}
    assert "2013-02-09" in Path("flights.html").read_text(encoding="utf-8")
    assert names["later"]["p_value"].lt(0.01).mean() < 0.03
