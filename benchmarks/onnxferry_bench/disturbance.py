"""Tell the rounds that timed a backend from those that timed the machine's other work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEAST_SOUND_ROUNDS = 3

_MOST_WAIT_SHARE = 0.2
_MOST_SLOWDOWN = 10  # Page faults alone can make PyTorch's batches 4 times as slow, on an idle machine.
_STALL_FACTOR = 5
_MOST_STALLED_SHARE = 1 / 3


@dataclass(frozen=True)
class Round:
    """One backend's turn at one batch size."""

    durations: list[float]
    wait_share: float
    """The share of the turn that it spent waiting for a CPU."""
    is_exempt: bool = False
    """Whether it was asked to run more threads than there are CPUs, so that it disturbs itself."""


def sound_rounds(rounds: Sequence[Round]) -> list[Round]:
    return [each for each, reason in zip(rounds, _disturbances(rounds), strict=True) if not reason]


def failure(rounds: Sequence[Round]) -> str | None:
    """Why `rounds` give no result, if too few are sound."""
    reasons = [reason for reason in _disturbances(rounds) if reason]
    if len(rounds) - len(reasons) >= LEAST_SOUND_ROUNDS:
        return None
    if not reasons:
        return f"only {len(rounds)} rounds ran"
    return f"{len(reasons)} of {len(rounds)} rounds were disturbed; in the last, {reasons[-1]}"


def _disturbances(rounds: Sequence[Round]) -> list[str | None]:
    fastest = min((min(each.durations) for each in rounds), default=0)
    return [None if each.is_exempt else _disturbance(each, fastest) for each in rounds]


def _disturbance(turn: Round, fastest: float) -> str | None:
    if turn.wait_share > _MOST_WAIT_SHARE:
        return f"it waited for a CPU {turn.wait_share:.0%} of the time"
    # The rest needs no counters, and sees what they miss: a paused process, swapping, a shared GPU.
    durations = np.array(turn.durations)
    median = np.median(durations)
    if median > _MOST_SLOWDOWN * fastest:
        return "most calls took far longer than its fastest"
    stalled = durations[durations > _STALL_FACTOR * median].sum() / durations.sum()
    return f"stalled calls took {stalled:.0%} of the time" if stalled > _MOST_STALLED_SHARE else None
