"""Names for the arrays that pass between folders."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

#: A row of indices for each cell.
Cells: TypeAlias = NDArray[np.int32]
Doubles: TypeAlias = NDArray[np.float64]
