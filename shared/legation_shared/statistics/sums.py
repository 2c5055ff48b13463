"""Floats as wide whole numbers, which can be masked, and add up to the same in any order."""

from typing import Any

import numpy as np

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.secure import wide
from legation_shared.experiments.secure.wide import Wide

LIMBS = 6
_EXPONENT = -192  # of the last bit
LARGEST = 2.0**180  # leaves room for the sum over all sites


def to_wide(values: Any) -> Wide:
    """It starts with a zero, which shows whether masks have cancelled."""
    if not (abs(values) < LARGEST).all():
        raise InvalidArgument("A column holds numbers too large to add up. Give it a range, or rescale it at the site.")
    return wide.from_floats(np.concatenate([[0], values]), _EXPONENT, LIMBS)


def from_wide(total: Wide) -> Any:
    if total[:, 0].any():
        raise InvalidArgument("The sites' masks have not cancelled, so the sum is noise and was not used.")
    return wide.to_floats(total[:, 1:], _EXPONENT)
