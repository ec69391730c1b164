"""Who is timed when: all in turn, so that a drift in the machine's speed hits all alike, and then the retries."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from onnxferry.system.progress import Progress
from onnxferry_bench.disturbance import Round, failure

Key = TypeVar("Key", bound=Hashable)

ROUNDS = 5
RETRY_SECONDS = 5


def run_rounds(
    keys: Sequence[Key],
    take_turn: Callable[[Key], Round | None],
    progress: Progress,
    clock: Callable[[], float] = time.monotonic,
) -> dict[Key, list[Round]]:
    """Every round of each key, sound or not. A key whose turn gives None drops out."""
    rounds: dict[Key, list[Round]] = {key: [] for key in keys}

    def play(key: Key) -> None:
        if turn := take_turn(key):
            rounds[key].append(turn)
        else:
            del rounds[key]

    for done in range(ROUNDS):
        progress("Timing", done, ROUNDS)
        for key in list(rounds):
            play(key)
    deadline = clock() + RETRY_SECONDS
    while failing := [key for key in rounds if failure(rounds[key])]:
        for key in failing:
            if clock() >= deadline:
                return rounds
            progress("Timing disturbed rounds again", 0, 0)
            play(key)
    return rounds
