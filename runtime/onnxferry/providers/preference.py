"""Which candidates `auto` may take, and in what order.

Timing picks the device and its threads. It does not pick among a device's files, since they give different answers:
that rests on the export's own record.
"""

from collections.abc import Sequence

from onnxferry.model.variants import FP32, Variant
from onnxferry.providers.base import Candidate, Outcome, Verdict
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.request import Request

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
    for _, candidate in sorted(usable, key=lambda pair: file_order(pair[1], goal)):
        best.setdefault(candidate.device.name, candidate.file.variant)
    on_cpu = next((best[candidate.device.name].kind for _, candidate in usable if candidate.device.is_cpu), FP32.kind)

    def cost(pair: tuple[Verdict, Candidate]) -> tuple[bool, bool, float]:
        (verdict, candidate), variant = pair, pair[1].file.variant
        seconds, provider = _seconds(verdict.outcome, goal), PROVIDERS[candidate.device.provider]
        rounds_differently = variant.kind != on_cpu or provider.tolerance > 0
        return (
            goal == "efficiency" and provider.hardware != "npu",
            variant != best[candidate.device.name],
            seconds * (GAIN_FOR_OTHER_ANSWERS if rounds_differently else 1),
        )

    return [verdict for verdict, _ in sorted(usable, key=cost)]


def file_order(candidate: Candidate, goal: str) -> tuple[bool, ...]:
    """Sorts a device's files, with the one that it would rather run first."""
    variant = candidate.file.variant
    is_undocumented = candidate.device.hardware in variant.undocumented_on
    return not variant.is_lossy, not candidate.file.is_worth_running(goal), is_undocumented


def reason_to_skip(
    candidate: Candidate, earlier: Sequence[Verdict], request: Request, may_take_long: bool
) -> str | None:
    """Why a long compile is not worth starting, given the verdicts so far."""
    provider, goal, is_named = PROVIDERS[candidate.device.provider], request.goal, bool(request.providers)
    if not provider.compiles:
        return None
    usable = [(verdict, verdict.candidate) for verdict in ranked(earlier, goal, is_named) if verdict.candidate]
    for _, other in usable:
        if other.device == candidate.device:
            return f"this device runs {other.file.name}"
    if is_named or not usable or (goal == "efficiency" and provider.hardware == "npu"):
        return None
    if not _may_use(candidate, goal, is_named):
        return "its export did not show that this file may run unasked"
    best, leader = usable[0]
    if goal == "efficiency" and PROVIDERS[leader.device.provider].hardware == "npu":
        return "the goal is efficiency, and the NPU works"
    least = 0 if goal == "throughput" and provider.has_batches else provider.least_call_seconds
    if _seconds(best.outcome, goal) < GAIN_FOR_OTHER_ANSWERS * least:
        return f"it could not be clearly faster than {leader.device.name}"
    if provider.is_slow_to_compile(candidate) and not may_take_long:
        return "it can take a quarter of an hour to compile; name the provider, or run `onnxferry providers` first"
    return None


def _seconds(outcome: Outcome, goal: str) -> float:
    return 1 / (outcome.images_per_second or 1) if goal == "throughput" else outcome.latency_seconds or 0


def _may_use(candidate: Candidate, goal: str, is_named: bool) -> bool:
    is_wanted_npu = PROVIDERS[candidate.device.provider].hardware == "npu" and (is_named or goal == "efficiency")
    return not candidate.file.variant.is_lossy or is_wanted_npu or candidate.file.is_worth_running(goal)
