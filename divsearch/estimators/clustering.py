"""k-means with a minimum cluster size (Bradley, Bennett and Demiriz, 2000)."""

import numpy as np

from divsearch.core.arrays import Floats, Ints
from divsearch.core.estimator import unit_rows

RESTARTS = 10
MAX_ITERATIONS = 300
TOLERANCE = 1e-12


def cosine_distances(vectors_GE: Floats) -> Floats:
    """1 − cosine for every pair. A zero vector is at distance 0 from everything."""
    unit_GE = unit_rows(vectors_GE)
    nonzero_G = unit_GE.any(axis=1)
    distances_GG = (1 - unit_GE @ unit_GE.T) * np.outer(nonzero_G, nonzero_G)
    return np.where(distances_GG < TOLERANCE, 0, distances_GG)


def separation(distances_GG: Floats, labels_G: Ints) -> float:
    """For the two closest clusters, the mean distance between them less the mean within them."""
    members_GK = (labels_G[:, None] == np.unique(labels_G)).astype(np.float64)
    sizes_K = members_GK.sum(axis=0)
    pairs_KK = np.outer(sizes_K, sizes_K) - np.diag(sizes_K)
    means_KK = members_GK.T @ distances_GG @ members_GK / pairs_KK
    gaps_KK = means_KK - (means_KK.diagonal()[:, None] + means_KK.diagonal()) / 2
    return float(gaps_KK[np.triu_indices(len(sizes_K), 1)].min(initial=np.inf))


def assign(costs_GK: Floats, min_size: int) -> Ints:
    """The cheapest labels that give every cluster at least `min_size` points.

    Each cluster has `min_size` reserved slots, and a point in none of them joins its nearest
    cluster. So only the extra cost of filling the reserved slots has to be minimised.
    """
    from scipy.optimize import linear_sum_assignment

    labels_G = costs_GK.argmin(axis=1)
    extra_GK = costs_GK - costs_GK.min(axis=1, keepdims=True)
    points, slots = linear_sum_assignment(np.repeat(extra_GK, min_size, axis=1))
    labels_G[points] = slots // min_size
    return labels_G


def constrained_kmeans(
    points_GE: Floats, clusters: int, min_size: int, rng: np.random.Generator
) -> Ints:
    """The labels with the least squared distance to their centroids, over several restarts."""
    if clusters == 1:
        return np.zeros(len(points_GE), dtype=np.int64)
    # Groups are small and embeddings wide, so everything works from pairwise distances.
    gram_GG = points_GE @ points_GE.T
    squared_GG = np.maximum(gram_GG.diagonal()[:, None] + gram_GG.diagonal() - 2 * gram_GG, 0)
    attempts = [
        _descend(squared_GG, _spread_centres(squared_GG, clusters, rng), min_size)
        for _ in range(RESTARTS)
    ]
    return min(attempts, key=lambda attempt: attempt[0])[1]


def _spread_centres(squared_GG: Floats, clusters: int, rng: np.random.Generator) -> list[int]:
    """k-means++: each centre is drawn in proportion to its squared distance from the others."""
    centres = [int(rng.integers(len(squared_GG)))]
    while len(centres) < clusters:
        cumulative_G = (squared_GG[centres].min(axis=0) + TOLERANCE).cumsum()
        centres.append(int(cumulative_G.searchsorted(rng.random() * cumulative_G[-1])))
    return centres


def _descend(squared_GG: Floats, centres: list[int], min_size: int) -> tuple[float, Ints]:
    costs_GK = squared_GG[:, centres]
    inertia = np.inf
    for _ in range(MAX_ITERATIONS):
        labels_G = assign(costs_GK, min_size)
        members_GK = labels_G[:, None] == np.arange(len(centres))
        shares_GK = members_GK / members_GK.sum(axis=0)
        # |x − centroid|² is the mean |x − member|², less half the mean |member − member|².
        to_members_GK = squared_GG @ shares_GK
        costs_GK = to_members_GK - (shares_GK * to_members_GK).sum(axis=0) / 2
        previous, inertia = inertia, float(costs_GK[members_GK].sum())
        if previous - inertia <= TOLERANCE:
            break
    return inertia, labels_G
