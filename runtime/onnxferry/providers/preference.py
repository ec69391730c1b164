"""Which candidates `auto` may take, and in what order.

Timing picks the device and its threads. It does not pick among a device's files, since they give different answers:
that rests on the export's own record.
"""

from collections.abc import Sequence

from onnxferry.model.variants import FP32, Variant
from onnxferry.providers.base import Candidate, Verdict
from onnxferry.providers.registry import PROVIDERS

GAIN_FOR_OTHER_ANSWERS = 2.0
"""How many times as fast as the CPU a device must be, if it would round differently."""


def ranked(verdicts: Sequence[Verdict], goal: str, is_named: bool = False) -> list[Verdict]:
    """The verdicts that work and may be used, best first. `is_named` if the caller asked for their provider."""
    has_fp32 = any(verdict.candidate and not verdict.candidate.file.variant.is_lossy for verdict in verdicts)
    usable = [
        (verdict, verdict.candidate)
        for verdict in verdicts
        if verdict.works and verdict.candidate and (not has_fp32 or _may_use(verdict.candidate, goal, is_named))
    ]
    best: dict[str, Variant] = {}
    for _, candidate in sorted(usable, key=lambda pair: not pair[1].file.variant.is_lossy):
        best.setdefault(candidate.device.name, candidate.file.variant)
    on_cpu = next((best[candidate.device.name].kind for _, candidate in usable if candidate.device.is_cpu), FP32.kind)

    def cost(pair: tuple[Verdict, Candidate]) -> tuple[bool, bool, float]:
        (verdict, candidate), variant = pair, pair[1].file.variant
        outcome, provider = verdict.outcome, PROVIDERS[candidate.device.provider]
        seconds = 1 / (outcome.images_per_second or 1) if goal == "throughput" else outcome.latency_seconds or 0
        rounds_differently = variant.kind != on_cpu or provider.tolerance > 0
        return (
            goal == "efficiency" and provider.hardware != "npu",
            variant != best[candidate.device.name],
            seconds * (GAIN_FOR_OTHER_ANSWERS if rounds_differently else 1),
        )

    return [verdict for verdict, _ in sorted(usable, key=cost)]


def _may_use(candidate: Candidate, goal: str, is_named: bool) -> bool:
    is_wanted_npu = PROVIDERS[candidate.device.provider].hardware == "npu" and (is_named or goal == "efficiency")
    return not candidate.file.variant.is_lossy or is_wanted_npu or candidate.file.is_worth_running(goal)
