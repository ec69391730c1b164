"""Rank a data set's images by how likely their labels are to be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from warnings import catch_warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from onnxferry import Classifier
from onnxferry.arrays import Floats, Indices
from onnxferry.data import Dataset, Samples
from onnxferry.model.embedding_file import unit_length
from onnxferry.system.progress import Progress, silent

_FOLDS = 5
_MOST_PIXELS, _MOST_IMAGES = 2000 * 168 * 168, 10_000
_MOST_SCORES = 500_000  # Images times classes, which bounds the time of fitting.
_MOST_FEATURES = 512
_INVERSE_L2 = 10
_IMAGES_PER_REPORT = 64


@dataclass(frozen=True)
class Suspects:
    """The images that a head which has not seen them puts in another class, the most doubtful first."""

    samples: Samples
    suggested: Indices
    probability: Floats
    """Of the suggested class."""
    checked: int


def find_suspects(
    classifier: Classifier, data: Dataset, known: Mapping[bytes, Floats] | None = None, progress: Progress = silent
) -> Suspects:
    """Cross-validates a linear head on the model's embeddings, over every split. `known` has features by digest."""
    height, width = classifier.preprocessing.size
    samples = data.split("all").balanced(
        min(_MOST_IMAGES, _MOST_PIXELS // (height * width), _MOST_SCORES // len(data.labels))
    )
    probabilities = _cross_validated(_embeddings(classifier, samples, known or {}, progress), samples, len(data.labels))
    given, suggested = probabilities[np.arange(len(samples)), samples.targets], probabilities.argmax(axis=1)
    margin = probabilities.max(axis=1) - given
    rows = np.argsort(-margin, kind="stable")[: np.count_nonzero(margin > 0)]
    return Suspects(samples.take(rows), suggested[rows], probabilities.max(axis=1)[rows], len(samples))


def _embeddings(classifier: Classifier, samples: Samples, known: Mapping[bytes, Floats], progress: Progress) -> Floats:
    digests = samples.identities.fingerprints["digest"].tolist()
    features = np.empty((len(samples), classifier.embed([]).shape[1]), np.float32)
    new = []
    for row, digest in enumerate(digests):
        if digest in known:
            features[row] = known[digest]
        else:
            new.append(row)
    for start in range(0, len(new), _IMAGES_PER_REPORT):
        progress("Checking the labels", start, len(new))
        rows = np.array(new[start : start + _IMAGES_PER_REPORT])
        features[rows] = classifier.embed(samples.take(rows).images)
    return unit_length(features)


def _cross_validated(features: Floats, samples: Samples, classes: int) -> Floats:
    """A row is all zeros if no other fold has its class."""
    if features.shape[1] > _MOST_FEATURES:
        features = features @ np.random.default_rng(0).standard_normal((features.shape[1], _MOST_FEATURES), np.float32)
    features = features - features.mean(axis=0)
    features /= max(1e-12, float(np.linalg.norm(features, axis=1).mean()))
    probabilities, folds, targets = (
        np.zeros((len(samples), classes), np.float32),
        samples.folds(_FOLDS),
        samples.targets,
    )
    for is_held_out in (folds == fold for fold in np.unique(folds)):
        if len(known := np.unique(targets[~is_held_out])) < 2:
            continue
        with catch_warnings(action="ignore", category=UserWarning):  # A ranking needs no full convergence.
            head = LogisticRegression(C=_INVERSE_L2, class_weight="balanced").fit(
                features[~is_held_out], targets[~is_held_out]
            )
        if len(rows := np.flatnonzero(is_held_out & np.isin(targets, known))):
            probabilities[np.ix_(rows, known)] = head.predict_proba(features[rows])
    return probabilities
