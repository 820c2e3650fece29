"""Groups of like rows."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def k_means(rows: np.ndarray, count: int, starts: int, seed: int = 0) -> KMeans:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # copies make fewer clusters
        return KMeans(count, n_init=starts, random_state=seed % 2**32).fit(rows)
