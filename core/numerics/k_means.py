"""Clusters by their nearest centre."""

import warnings

import numpy as np
from scipy.cluster import vq

from core.arrays import Indices, Matrix


def k_means(points: Matrix, count: int, generator: np.random.Generator, tries: int = 1) -> tuple[Matrix, Indices]:
    """The centres, in order of their first coordinate, and each point's. There are fewer if any would be empty."""
    if len(np.unique(points[:, 0])) < count:
        count = min(count, len(np.unique(points, axis=0)))
    best = np.inf, points[:1]
    for _ in range(tries):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")
            centres = vq.kmeans2(points, count, iter=20, minit="++", rng=generator)[0]
        labels, distances = vq.vq(points, centres)
        best = min(best, (float(distances @ distances), centres[np.unique(labels)]), key=lambda pair: pair[0])
    centres = best[1][np.argsort(best[1][:, 0], kind="stable")]
    return centres, vq.vq(points, centres)[0].astype(np.intp)
