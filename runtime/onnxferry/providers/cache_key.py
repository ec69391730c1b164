"""The names under which verdicts, compiled models and lists of devices are cached."""

import hashlib

from onnxferry.providers.base import Candidate
from onnxferry.system import hardware
from onnxferry.system.ort import onnxruntime

_TRIAL_VERSION = 3


def candidate_key(candidate: Candidate) -> str:
    """Changes with anything that could change the outcome or spoil a compiled model."""
    threads = candidate.threads if candidate.device.is_cpu else None
    return machine_key(candidate.file.digest, candidate.device, candidate.mode, threads)


def machine_key(*facts: object) -> str:
    """For what depends on `facts`, and on this machine's runtime and drivers."""
    ort = onnxruntime()
    machine = _TRIAL_VERSION, ort.__version__, ort.get_build_info(), hardware.cpu_name(), hardware.drivers()
    return hashlib.sha256(ascii((facts, machine)).encode()).hexdigest()[:24]
