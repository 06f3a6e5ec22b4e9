"""Array types, and the letters that shape comments use.

n patients, K stages, r patients at one stage, m arms, p columns, B rows of weights and
T quantities whose uncertainty is wanted. Patients run along the last axis.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# A slice where every patient is meant, so that selecting them copies nothing.
Rows: TypeAlias = Array | slice
