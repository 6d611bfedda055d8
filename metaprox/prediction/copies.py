"""Copies and near copies among labelled examples, which say nothing new and so count once."""

from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from metaprox.encoders.encoder import unit
from metaprox.prediction.similarity import Points, cosines, spread, wording

# docs/predicting.md says on which data these were chosen.
_NEAR = 0.06
# However alike an encoder finds two examples, they are copies only if they also look alike.
_LEAST_DIFFERENCE_IN_MEANING = 0.2


def merge_copies(
    points: Points, labels: np.ndarray, thumbnails: np.ndarray | None = None
) -> tuple[Points, np.ndarray]:
    """Replaces each group of copies within a class by its mean.

    Left out, an example would be recognised by its copy, and the head would seem perfect. Two
    examples are copies if the product of two cosine distances is small, each as a share of its mean
    over all pairs: that of their vectors, and that of their looks.

    Args:
        points: `n` examples.
        labels: `[n]`, their classes.
        thumbnails: `[n, side, side]`, for photos, which may be turned or mirrored. Texts look
            like their wording, and anything else like its vector.

    Returns:
        The merged examples, and the row of one member of each. Their order depends on their
        content alone, so that the order of the rows changes nothing.
    """
    vectors = unit(points.vectors)
    if thumbnails is None:
        views = [wording().fit_transform(points.texts) if points.texts else vectors]
    else:
        turns = (np.rot90(x, k, (1, 2)) for x in (thumbnails, thumbnails.mT) for k in range(4))
        views = [unit(turn.reshape(len(turn), -1)) for turn in turns]
    rows = _distinct(vectors, views[0], labels)
    usual_meaning, usual_look = spread(vectors[rows]), spread(views[0][rows])
    groups = []
    for label in np.unique(labels):
        own = rows[labels[rows] == label]
        gaps = _distances(vectors[own], vectors[own]) / usual_meaning
        looks = np.min([_distances(views[0][own], view[own]) for view in views], axis=0)
        gaps = gaps.clip(_LEAST_DIFFERENCE_IN_MEANING) * looks / usual_look
        found = np.ones(1)
        if len(own) > 1:
            found = hierarchy.fcluster(hierarchy.linkage(gaps, "average"), _NEAR, "distance")
        groups += [own[found == group] for group in np.unique(found)]
    means = np.stack([vectors[group].mean(0) for group in groups])
    order = np.lexsort(means[:, :8].T)
    members = np.array([group[0] for group in groups])[order]
    return points.take(members)._replace(vectors=means[order]), members


def _distinct(vectors: np.ndarray, looks: Any, labels: np.ndarray) -> np.ndarray:
    """One row of each example. If its copies differ in label, it gets their commonest."""
    ordered = np.lexsort(vectors[:, :8].T)
    repeats = np.linalg.norm(np.diff(vectors[ordered], axis=0), axis=-1) < 1e-5
    repeats &= np.asarray(abs(looks[ordered[1:]] - looks[ordered[:-1]]).sum(-1)).ravel() < 1e-5
    examples = np.append(0, np.cumsum(~repeats))
    _, first, votes = np.unique(
        examples * len(labels) + labels[ordered], return_index=True, return_counts=True
    )
    most = np.zeros(len(labels), int)
    np.maximum.at(most, examples[first], votes)
    rows, wins = ordered[first], votes == most[examples[first]]
    return rows[wins | ~np.isin(labels[rows], labels[rows[wins]])]  # No class loses all its rows.


def _distances(left: Any, right: Any) -> np.ndarray:
    """1 − cos for each pair of unit rows, in SciPy's condensed form."""
    return (1 - squareform(cosines(left, right), checks=False)).clip(0)
