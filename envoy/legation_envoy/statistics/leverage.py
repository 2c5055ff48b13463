"""Whether some combination of a model's regressors is zero in all but a few rows. A fit would show those rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from legation_envoy.statistics.judge import Judge, Judging

_ROWS_IN_A_HAND = 1000
_NEGLIGIBLE = 1e-10  # an eigenvalue of the correlations


def rests_on_few_rows(judge: Judge, matrix_of: Callable[[slice], Any], length: int) -> Judging[bool]:
    """`matrix_of` gives the design matrix, with a row for each regressor, over some of this site's `length` rows."""
    fewest = judge.fewest
    sample = matrix_of(slice(None, None, max(1, length // (fewest * _ROWS_IN_A_HAND))))
    if fewest == 1 or not len(sample):
        return False
    # Every combination is other than zero somewhere in a hand of full rank, so enough such hands settle it.
    full_hands = sum(_has_full_rank(sample[:, start::fewest]) for start in range(fewest))
    if (yield from judge.total([full_hands]))[0] >= fewest:
        return False
    leverages = yield from _leverages(judge, matrix_of(slice(None)))
    # The leverages of the rows that a combination rests on add up to 1 or more.
    sizes = np.arange(1, fewest)
    counts = yield from judge.total([np.count_nonzero(leverages > 0.999 / size) for size in (2, *sizes)])
    return bool(counts[0] or (counts[1:] >= sizes).any())


def _has_full_rank(matrix: Any) -> bool:
    if matrix.shape[1] <= len(matrix):
        return False
    centred = matrix - matrix[:, :1]
    return len(_whitening(centred @ centred.T).T) == len(matrix)


def _whitening(products: Any) -> Any:
    """The combinations that are orthonormal under these cross products. It leaves out collinear ones."""
    lengths = np.sqrt(np.diag(products))
    lengths[lengths == 0] = 1
    values, vectors = np.linalg.eigh(products / np.outer(lengths, lengths))
    is_used = values > _NEGLIGIBLE
    return vectors[:, is_used] / np.sqrt(values[is_used]) / lengths[:, None]


def _leverages(judge: Judge, matrix: Any) -> Judging[Any]:
    """Of this site's rows, among those of all the sites whose total is judged."""
    rows, *sums = yield from judge.float_total(np.append(matrix.shape[1], matrix.sum(axis=1)))
    matrix -= np.array(sums)[:, None] / rows
    products = yield from judge.float_total(matrix @ matrix.T)
    return 1 / rows + ((_whitening(products).T @ matrix) ** 2).sum(axis=0)
