"""Which candidates `auto` may take, and in what order.

Timing picks the device and its threads. It does not pick among a device's files, since they give different answers:
that rests on the export's own record.
"""

from collections.abc import Sequence

from onnxferry.metadata import CLEAR_GAIN, ModelInfo
from onnxferry.providers.base import Candidate, Verdict
from onnxferry.providers.registry import PROVIDERS

GAIN_FOR_OTHER_ANSWERS = 2.0
"""How many times as fast as the CPU a device must be, if it would round differently."""

_AMPLE_IMAGES = 1000
_LARGEST_SMALL_SIDE = 64


def ranked(verdicts: Sequence[Verdict], goal: str, is_named: bool = False) -> list[Verdict]:
    """The verdicts that work and may be used, best first. `is_named` if the caller asked for their provider."""
    candidates = [verdict.candidate for verdict in verdicts if verdict.candidate]
    has_fp32 = any(candidate.file.info.kind == "fp32" for candidate in candidates)
    usable = [
        (verdict, verdict.candidate)
        for verdict in verdicts
        if verdict.works and verdict.candidate and (not has_fp32 or _may_use(verdict.candidate, goal, is_named))
    ]
    # A device's files are listed best first, so each keeps only the first that works.
    best_kind: dict[str, str] = {}
    for _, candidate in sorted(usable, key=lambda pair: _position(pair[1])):
        best_kind.setdefault(candidate.device.name, candidate.file.info.kind)

    def cost(pair: tuple[Verdict, Candidate]) -> tuple[bool, bool, float]:
        (verdict, candidate), kind = pair, pair[1].file.info.kind
        outcome, provider = verdict.outcome, PROVIDERS[candidate.device.provider]
        seconds = 1 / (outcome.images_per_second or 1) if goal == "throughput" else outcome.latency_seconds or 0
        differs = kind != best_kind.get("cpu", "fp32") or provider.tolerance > 0
        return (
            goal == "efficiency" and provider.name != "npu",
            kind != best_kind[candidate.device.name],
            seconds * (GAIN_FOR_OTHER_ANSWERS if differs else 1),
        )

    return [verdict for verdict, _ in sorted(usable, key=cost)]


def is_worth_it(info: ModelInfo, goal: str) -> bool:
    """Whether a lossy file was shown to keep the accuracy, and is clearly faster than fp32."""
    if tradeoff := info.tradeoff:
        gain = tradeoff.throughput_gain if goal == "throughput" else tradeoff.latency_gain
        return tradeoff.keeps_accuracy and gain >= CLEAR_GAIN
    # A file from 0.1.0 records less. Its int8 was clearly faster for small images, unless much was left in float.
    if not info.validation or info.validation.count < _AMPLE_IMAGES:
        return False
    if info.kind != "int8":
        return goal == "throughput"
    return max(info.preprocessing.size) <= _LARGEST_SMALL_SIDE and not any(
        "left in float" in note for note in info.notes
    )


def _may_use(candidate: Candidate, goal: str, is_named: bool) -> bool:
    info = candidate.file.info
    return info.kind == "fp32" or (info.kind == "npu" and (is_named or goal == "efficiency")) or is_worth_it(info, goal)


def _position(candidate: Candidate) -> int:
    kinds, kind = candidate.device.kinds, candidate.file.info.kind
    return kinds.index(kind) if kind in kinds else len(kinds)
