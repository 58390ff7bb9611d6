"""Scaling raw scores to the range 0 to 100."""

import numpy as np

from berth.framework.plugin import MAX_SCORE
from berth.state.columns import Floats


def share_of_highest(raw: Floats) -> Floats:
    highest = raw.max()
    return np.floor(MAX_SCORE * raw / highest) if highest else raw
