"""The first gate: `model.onnx` must give the original's answers."""

import numpy as np

from onnxferry.arrays import Floats, Pixels, softmax
from onnxferry.preprocessing import Preprocessing
from onnxferry.probes import probe_error, probe_images
from onnxferry.providers.trial import describe_failure
from onnxferry_export.errors import ExportError
from onnxferry_export.running import Runner

TOLERANCE = 1e-3
BATCH_SIZES = (1, 2, 7)


def parity_images(preprocessing: Preprocessing, real: Pixels | None) -> Pixels:
    """Probes, noise and, where there are some, the user's own images."""
    noise = np.random.default_rng(0).integers(0, 256, (6, *preprocessing.shape), np.uint8)
    if real is not None:
        noise[1 : 1 + len(real[:5])] = real[:5]
    return np.concatenate([probe_images(preprocessing.shape), noise])


def as_logits(scores: Floats, are_probabilities: bool) -> Floats:
    """An original's scores as one logit a class, in the form that its export gives."""
    if are_probabilities:
        both = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
        return np.asarray(np.log(both.clip(min=1e-30)), np.float32)
    return scores * np.array([-0.5, 0.5], np.float32) if scores.shape[1] == 1 else scores


def check_parity(run: Runner, images: Pixels, scores: Floats, are_probabilities: bool) -> float:
    """Compare with the original's `scores`, at several batch sizes. Returns the largest relative error."""
    batches = np.split(images, np.cumsum(BATCH_SIZES)[:-1])
    expected = as_logits(scores, are_probabilities)
    if not np.isfinite(expected).all():
        raise ExportError("The original model returns NaN or infinity, so there is nothing sound to export.")
    try:
        found = np.concatenate([run(batch) for batch in batches])
    except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
        raise ExportError(f"The exported graph does not run at every batch size: {describe_failure(error)}.") from error
    if are_probabilities:  # Their logits are lost to rounding once they saturate.
        error_share = probe_error(softmax(found), softmax(expected), spread=1)
    else:
        error_share = probe_error(found, expected, spread=float(max(np.ptp(expected), np.abs(expected).max())))
    if error_share > TOLERANCE:
        agreed = int(np.sum(found.argmax(axis=1) == expected.argmax(axis=1)))
        raise ExportError(
            f"The exported graph's outputs differ from the original's by {error_share:.2%} of their range "
            f"(the limit is {TOLERANCE:.1%}), and {agreed} of {len(images)} labels agree. "
            "Does the model use randomness, or mix the images of a batch?"
        )
    return error_share
