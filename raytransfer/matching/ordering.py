"""An order for sources that does not depend on how they were listed."""

import numpy as np


def content_order(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that depends on the rows alone, and where in it each run of equal rows starts."""
    keys = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    order = np.argsort(keys, kind="stable")
    # In pieces, so that a large library is not copied whole.
    pieces = (keys[order[start : start + 4097]] for start in range(0, len(order), 4096))
    differs = np.concatenate([[True], *(piece[1:] != piece[:-1] for piece in pieces)])
    return order, np.flatnonzero(differs)
