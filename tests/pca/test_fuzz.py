"""Any text gives the right result, or a message that names the cause."""

import random
import re
from collections import Counter

import numpy as np
import pytest

from polyad import pca
from polyad.pca.methods import METHODS, methods_of
from tests.pca.oracles import matrices, random_spec

PIECES = [*"aabbcd,,->+ \t\n\0.1_'$<&\u03b1\u2192\u0301\xb2\ud800", "->", "...", "auto", "power"]


def mutated(text, chooser):
    for _ in range(chooser.choice([0, 1, 1, 2, 4])):
        at = chooser.randrange(len(text) + 1)
        added = chooser.choice([chooser.choice(PIECES), "", text[at : at + 3]])
        text = text[:at] + added + text[at + chooser.randrange(2) :]
    return text


def some_spec(chooser):
    size = chooser.choice([(2, 1, 1, 1), (2, 3, 2, 0), (3, 1, 1, 0), (3, 2, 1, 1), (3, 2, 0, 0)])
    return random_spec(np.random.default_rng(chooser.randrange(99)), *size)


def as_wiring(text):
    """In plain letters, if every letter stands twice and the copies are of one order."""
    text = re.sub(r"\s", "", text).replace("\u2192", "->")
    match = re.fullmatch(r"([^>-]+)->([^,>-]*,?[^,>-]*)", text)
    legs = Counter(re.sub("[,>-]", "", text))
    if not match or set(legs.values()) != {2} or not "".join(legs).isalpha():
        return None
    orders = set(map(len, match[1].split(",")))
    if len(orders) > 1 or min(orders) < 2 or not set(legs) <= set(match[1]):
        return None
    return text.translate({ord(leg): ord("a") + number for number, leg in enumerate(legs)})


def test_the_wiring_parser_takes_exactly_the_wirings():
    chooser, outcomes = random.Random(0), Counter()
    for _ in range(1500):
        text = mutated(some_spec(chooser), chooser)
        outcomes[bool(plain := as_wiring(text))] += 1
        if not plain:
            with pytest.raises(ValueError, match=r"leg|'->'"):
                pca.Network(text)
            continue
        network = pca.Network(text)
        tensor = np.cos(np.arange(2**network.order)).reshape((2,) * network.order)
        expected = matrices(plain, tensor[None])[0]
        np.testing.assert_allclose(network.matrix(tensor), expected, atol=1e-12)
        assert pca.Network(str(network)) == network
    assert min(outcomes[True], outcomes[False]) > 300


def test_the_method_parser_takes_exactly_names_and_wirings():
    chooser, outcomes = random.Random(0), Counter()
    for _ in range(1500):
        names = chooser.choices(
            [*METHODS, "Partial_Trace", "ijl,kkl->i,j"], k=chooser.choice([1, 3])
        )
        text = mutated("+".join(names), chooser)
        expected = [
            pca.Spectral(pca.Network(part))
            if as_wiring(part)
            else METHODS.get(part.strip().lower().replace("_", "-"))
            for part in text.split("+")
        ]
        outcomes[all(expected)] += 1
        if all(expected):
            assert methods_of(text) == expected
        else:
            with pytest.raises(ValueError, match=r"leg|'->'|no method is named"):
                methods_of(text)
    assert min(outcomes[True], outcomes[False]) > 300
    assert methods_of("ij\u2192i,j") == [pca.Spectral(pca.Network("ij->i,j"))]


@pytest.mark.parametrize(
    "value", [None, 3, b"auto", [], ["auto", 3], {"auto"}, np.ones(3), pca.AMP]
)
def test_what_is_not_text_is_a_type_error(value):
    with pytest.raises(TypeError, match="method must be"):
        pca.recover(np.eye(2), value)
    with pytest.raises(TypeError, match="written as text"):
        pca.Network(value)


ODD = ["0", "-1", "1e9", "nan", "inf", "-inf", "1e308", "1e-320", "9" * 400, "x", "1.5", "[]", "/"]
OPTIONS = {
    "pca": {
        "--method": [*METHODS, "hss+amp", "amp+hss", "ij->i,j", "ijk->ijk", "+"],
        "--spikes": ["1", "2", "all"],
        "--vectors": ["one", "per-mode"],
        "--level": ["0.5", "1e-300"],
        "--seed": ["3"],
        "--threads": ["2"],
        "--index-base": ["0", "1"],
        "--top": ["1"],
        "-o": ["v.csv", "no/v.csv"],
    },
    "network": {
        "-k": ["1", "30"],
        "-n": ["1", "1000000000000"],
        "--lam": ["0.3", "-2", "1e-300"],
        "--order": ["2", "3", "12"],
        "--noise": ["independent"],
        "--centred": [""],
        "--noise-only": [""],
        "--latex": [""],
        "-o": ["a.svg", "no/a.svg"],
    },
    "networks": {"--order": ["2", "9", "12"], "--open-legs": ["1", "6"], "--top": ["1"]},
}
# Python's and NumPy's own words name no cause.
UNEXPLAINED = (
    r"operand|argument of|not supported|reshape|domain error|broadcast|matmul|unpack|empty seq"
)


@pytest.mark.parametrize("command", OPTIONS)
def test_a_command_works_or_says_why_not(command, run, tmp_path):
    chooser, normal = random.Random(ord(command[-1])), np.random.default_rng(0).normal
    arrays = [
        normal(size=shape) for shape in [(), (3,), (1, 1), (3, 3), (2, 2, 2), (1, 3, 2), (0, 2)]
    ]
    arrays += [np.ones((2,) * 4, bool), np.ones((2, 2), complex), np.full((2, 2), "a")]
    arrays += [np.full((2, 2), None), np.zeros((2, 2), "i4,f8"), np.full((2, 2), 1e308)]
    for number, array in enumerate(arrays):
        np.save(f"{number}.npy", array)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "4.npy").read_bytes()[:-9])
    (tmp_path / "empty.npy").write_bytes(b"")
    (tmp_path / "t.tns").write_text("1 1 1 2.5\n2 1 2 -1\n")
    files, statuses = sorted(file.name for file in tmp_path.iterdir()), Counter()

    for _ in range(25 if command == "networks" else 80):
        first = {
            "pca": chooser.choice([*files, *["3.npy", "4.npy", "5.npy"] * 5]),
            "network": chooser.choice(
                ["homotopy", "ij->i,j", "ii->", mutated(some_spec(chooser), chooser)]
            ),
            "networks": f"--copies {chooser.choice(['1', '2', '2', '11', *ODD[:3]])}",
        }[command]
        words = [command, first]
        for option in chooser.sample(sorted(OPTIONS[command]), chooser.randrange(3)):
            words += [
                option,
                chooser.choice(ODD if chooser.random() < 0.3 else OPTIONS[command][option]),
            ]
        status, printed, errors = run(" ".join(words))
        statuses[status] += 1
        assert (status, errors.count("\n"), bool(printed)) in [(0, 0, True), (2, 1, False)], words
        assert not re.search(UNEXPLAINED, errors), words
        assert not re.search(r"\bnan\b", printed), words
    assert min(statuses[0], statuses[2]) >= 5
