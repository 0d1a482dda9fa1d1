"""Input past the limits is refused at once: here, by a child process with little memory."""

import gzip
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from tests.running import posix_only

pytestmark = posix_only

FROZEN = Path(__file__).parents[1] / "data" / "model-v1.npz"
CHILD = """
import contextlib, io, json, resource, sys
import duckdb
from polyad import checks
from polyad.cli import main
checks.available_cores = lambda: 1
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for line in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        try:
            main(line.split())
        except SystemExit as end:
            print(json.dumps([line, end.code, errors.getvalue()]), flush=True)
"""
TEXTS = {
    "rows.tns": "sptensor\n2\n2 2\n1000000000000000\n2 2 1\n",
    "dense.tns": "tensor\n3\n1000000 1000000 1000000\n1 2 3\n",
    "sparse.tns": "sptensor\n3\n1000000 1000000 1000000\n1\n1 1 1000000 1\n",
    "ids.tns": "1 912345678901 1\n",
    "short-ids.tns": "1 1 1 1\n2012345678 2112345678 2123456789 1\n",
    "modes.tns": "1 " * 34,
    "order.tns": "sptensor\n1000000000\n2 2\n",
    "rank.txt": "ktensor\n2\n1 1\n1e15\n1\nmatrix\n2\n1 1e15\n1\nmatrix\n2\n1 1\n1\n",
    "t.csv": "a,x,t\na,0,1001-01-01\nb,1e12,9999-01-01\n",
    "values.csv": "a,b,c,d,v\n" + "".join(f"{n},{n},{n},{n},1\n" for n in range(2000)),
    "wide.csv": "a,b" + "," * 100_000,
}
CASES = {
    "fit rows.tns -r 1": "1,000,000,000,000,000 nonzeros are declared",
    "fit dense.tns -r 1": "1,000,000,000,000,000,000 values, but 3 follow",
    "pca sparse.tns": "GB of memory",
    "fit ids.tns -r 1": "if these are ids",
    "fit short-ids.tns -r 100": "GB of memory",
    "fit modes.tns -r 1": "2 to 32 modes, not 33",
    "fit order.tns -r 1": "the sizes of 1000000000 modes",
    "fit t.csv --modes a x -r 1 --init rank.txt": "one weight for each",
    "fit t.csv -r 1 --modes" + " a" * 33: "2 to 32 columns",
    "fit t.csv -r 1 --modes a t:hour": "more than 1,000,000 bins",
    "fit t.csv -r 1 --modes a x:1": "more than 1,000,000 bins",
    "fit t.csv -r 1 --modes a x:0.0000000001": "too large for bins",
    "fit values.csv -r 1 --modes a b c d --value v --loss gaussian": "GB of memory",
    "fit wide.csv -r 1 --modes a b": "more than 100,000 fields",
    "fit endless.tns.gz -r 1": "a line of more than 100,000,000 bytes",
    "fit endless.csv.gz -r 1 --modes a b": "a line of more than 10,000,000 bytes",
    "fit far.xlsx -r 1 --modes a b": "1,048,576 x 16,384 cells",
    "fit claims.npy -r 1": "needs 8,000,000,000,000,000 bytes, but 0 follow",
    "pca claims.npy": "needs 8,000,000,000,000,000 bytes",
    "show claims.npz": "needs 8,000,000,000,000,000 bytes",
    "show unpacks.npz": "GB of memory",
    "fit pipe -r 1": "pipe or a device",
}


def model_file(path, weights, claimed_size=None):
    with zipfile.ZipFile(FROZEN) as whole, zipfile.ZipFile(path, "w") as archive:
        for name in whole.namelist():
            archive.writestr(name, weights if name == "run0/weights.npy" else whole.read(name))
        archive.getinfo("run0/weights.npy").file_size = claimed_size or len(weights)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
    # Gzip files may be joined. These unpack to 3 GB.
    endless = gzip.compress(b"1 " * 500_000) * 3000
    (folder / "endless.tns.gz").write_bytes(gzip.compress(b"1 1 1\n") + endless)
    (folder / "endless.csv.gz").write_bytes(gzip.compress(b"a,b\n" * 99) + endless)
    book = openpyxl.Workbook()
    book.active["XFD1048576"] = 1
    book.save(folder / "far.xlsx")
    header, claim = io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**5,) * 3}
    np.lib.format.write_array_header_1_0(header, claim)
    (folder / "claims.npy").write_bytes(header.getvalue())
    model_file(folder / "claims.npz", header.getvalue())
    model_file(folder / "unpacks.npz", header.getvalue(), 8 * 10**15)
    os.mkfifo(folder / "pipe")
    # Each of BLAS's threads reserves address space.
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", CHILD, *CASES]
    ended = subprocess.run(command, cwd=folder, env=settings, capture_output=True, timeout=120)
    assert ended.returncode == 0, ended.stderr.decode()
    return {line: rest for line, *rest in map(json.loads, ended.stdout.splitlines())}


@pytest.mark.parametrize("line", CASES, ids=lambda line: line[:45])
def test_refused_in_one_line(outcomes, line):
    status, errors = outcomes[line]
    assert (status, errors.count("\n")) == (2, 1)
    assert CASES[line] in errors
