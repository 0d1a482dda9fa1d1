import itertools

import numpy as np
import pytest

from polyad import Model, match_score
from tests.oracles import random_model


def pair_score(a, b, i, j, penalty):
    columns = [(x[:, i], y[:, j]) for x, y in zip(a.factors, b.factors, strict=True)]
    wa = a.weights[i] * np.prod([np.linalg.norm(x) for x, _ in columns])
    wb = b.weights[j] * np.prod([np.linalg.norm(y) for _, y in columns])
    cosines = np.prod([x @ y / np.linalg.norm(x) / np.linalg.norm(y) for x, y in columns])
    return cosines * (1 - penalty * abs(wa - wb) / max(wa, wb))


@pytest.mark.parametrize("penalty", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_score_is_the_best_of_all_assignments(seed, penalty):
    a, b = random_model((3, 4, 2), 4, seed), random_model((3, 4, 2), 4 + seed % 2, seed + 50)
    best = max(
        np.mean([pair_score(a, b, i, j, penalty) for i, j in enumerate(assignment)])
        for assignment in itertools.permutations(range(b.rank), a.rank)
    )
    assert match_score(a, b, weight_penalty=penalty) == pytest.approx(best)
    assert match_score(b, a, weight_penalty=penalty) == pytest.approx(best)


def test_order_scale_and_signs_do_not_matter():
    model = random_model((5, 6, 7), 3)
    first, second, third = model.select([2, 0, 1]).factors
    assert match_score(
        model, Model(-model.weights / 4, [-4 * first, second, third])
    ) == pytest.approx(1)


def test_shapes_must_agree():
    with pytest.raises(ValueError, match="different shapes"):
        match_score(random_model((2, 3), 1), random_model((2, 4), 1))
