"""Draw the README's picture: python examples/flights_picture.py docs/flights.png"""

import sys
from importlib.resources import files

import polyad

table = files("polyad.cli") / "data" / "flights.csv.gz"
X = polyad.read(table, ["origin", "carrier", "dest", "hour", "month"], count="flights")

# Ordered modes are drawn as lines.
modes = [polyad.Mode(m.name, m.labels, ordered=m.name in {"hour", "month"}) for m in X.modes]
fit = polyad.fit(polyad.SparseTensor(X.coords, X.values, X.shape, modes), rank=10, seed=0)
fit.plot(components=[0, 2, 3], top=4).savefig(sys.argv[1], dpi=80)
