import re
from pathlib import Path

import pytest

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/fitting.md").read_text(), re.DOTALL
)


@pytest.mark.parametrize("example", EXAMPLES, ids=["stages", "own stage"])
def test_examples_of_fitting_run(example):
    names = {}
    exec(example, names)
    assert names["fit"].model.weights.sum() == pytest.approx(names["X"].values.sum())
