"""The first gate: `model.onnx` must give the original's answers."""

from collections.abc import Callable
from contextlib import suppress
from itertools import product

import numpy as np

from onnxferry.arrays import Floats, Pixels
from onnxferry.errors import OnnxFerryError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.probes import PROBE_COUNT, probe_error, probe_images
from onnxferry.model.tasks import task_for
from onnxferry.system.ort import describe_failure
from onnxferry_export.conversion.outputs import OutputFormat
from onnxferry_export.errors import ExportError
from onnxferry_export.graph.running import Runner

TOLERANCE = 1e-3
TOLERANCE_IF_ROUNDED = 0.02
"""For probabilities that the original clamps or rounds, so that they do not add up to one."""
BATCH_SIZES = (1, 2, 7)

_GAINS = (-16, 4, 64)


def parity_images(preprocessing: Preprocessing, real: Pixels | None) -> Pixels:
    """Probes, noise and, where there are some, the user's own images."""
    noise = np.random.default_rng(0).integers(0, 256, (6, *preprocessing.shape), np.uint8)
    if real is not None:
        noise[1 : 1 + len(real[:5])] = real[:5]
    return np.concatenate([probe_images(preprocessing.shape), noise])


def varied_scores(original: Callable[[Floats], Floats], preprocessing: Preprocessing, inputs: Floats) -> Floats:
    """The original's scores for flat colours, and for `inputs` made far stronger than any picture."""
    corners = np.array(list(product([0, 255], repeat=preprocessing.channels)), np.uint8)
    parts = [
        original(preprocessing.normalise(np.broadcast_to(corners[:, None, None], (len(corners), *preprocessing.shape))))
    ]
    with suppress(OnnxFerryError):  # The user's code may refuse such values.
        parts += [original(gain * inputs[:PROBE_COUNT]) for gain in _GAINS]
    scores = np.concatenate(parts)
    return scores[np.isfinite(scores).all(axis=1)]


def check_parity(run: Runner, images: Pixels, scores: Floats, output_format: OutputFormat, is_rounded: bool) -> float:
    """Compare with the original's `scores`, at several batch sizes. Returns the largest relative error."""
    batches = np.split(images, np.cumsum(BATCH_SIZES)[:-1])
    try:
        found = np.concatenate([run(batch) for batch in batches])
    except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
        raise ExportError(f"The exported graph does not run at every batch size: {describe_failure(error)}.") from error
    limit, is_lone = TOLERANCE, scores.shape[1] == 1
    task, kind = task_for(output_format.multi_label), output_format.kind
    if kind == "logits" or (kind == "log-probabilities" and not output_format.is_independent(scores.shape[1])):
        expected = scores * np.array([-0.5, 0.5], np.float32) if is_lone else scores
        error_share = probe_error(found, expected, spread=float(max(np.ptp(expected), np.abs(expected).max())))
    else:  # Their logits are lost to rounding once they saturate.
        expected, limit = output_format.probabilities(scores), TOLERANCE_IF_ROUNDED if is_rounded else TOLERANCE
        error_share = probe_error(task.probabilities(found), expected, spread=1)
    if error_share > limit:
        agreed = int(task.same(task.answers(found), task.answers(output_format.logits(scores))).sum())
        cause = "clamp its probabilities, " * (limit > TOLERANCE)
        raise ExportError(
            f"The exported graph's outputs differ from the original's by {error_share:.2%} of their range "
            f"(the limit is {limit:.1%}), and {agreed} of {len(images)} labels agree. "
            f"Does the model {cause}use randomness, or mix the images of a batch?"
        )
    return error_share
