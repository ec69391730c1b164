"""The name under which a candidate's verdict and its compiled model are cached."""

import hashlib

from onnxferry.providers.base import Candidate
from onnxferry.system import hardware
from onnxferry.system.ort import onnxruntime

_TRIAL_VERSION = 2


def candidate_key(candidate: Candidate) -> str:
    """Changes with anything that could change the outcome or spoil a compiled model."""
    ort = onnxruntime()
    facts = (
        _TRIAL_VERSION,
        candidate.file.digest,
        candidate.device,
        candidate.mode,
        candidate.threads,
        ort.__version__,
        ort.get_build_info(),
        hardware.cpu_name(),
        hardware.drivers(),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]
