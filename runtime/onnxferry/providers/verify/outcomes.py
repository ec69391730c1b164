"""A candidate's outcome: from the cache, or from a trial in whichever process is safe."""

import re
import time
from contextlib import nullcontext

from onnxferry.providers.base import Candidate, Outcome
from onnxferry.providers.engines import compile_cache
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.request import Request
from onnxferry.providers.verify import verdict_cache
from onnxferry.providers.verify.trial import run_trial
from onnxferry.providers.verify.watch import Watch

_PASSING = re.compile(r"memory|alloc|signal 9\b|8007000E|0xc0000017|too many open|temporarily|busy", re.I)
"""Failures that may be gone at the next load."""


def cached_outcome(candidate: Candidate, request: Request) -> Outcome | None:
    outcome = verdict_cache.recall(candidate)
    # Someone who names a provider may have just mended it.
    return None if outcome and outcome.problem and request.providers else outcome


def new_outcome(candidate: Candidate, request: Request, watch: Watch, fresh: bool) -> Outcome:
    """Unless it is to be `fresh`, it may be one that another process has just found."""
    is_cpu = candidate.device.is_cpu
    with nullcontext() if is_cpu else verdict_cache.exclusive(candidate, watch):
        if not fresh and (outcome := cached_outcome(candidate, request)):
            return outcome
        start = time.monotonic()
        outcome = run_trial(candidate) if is_cpu else _on_accelerator(candidate, request, watch)
        # A CPU is quick to try again, and its failures are of the moment.
        if not (outcome.problem and (is_cpu or outcome.is_skipped or _PASSING.search(outcome.problem))):
            verdict_cache.remember(candidate, outcome, time.monotonic() - start)
        return outcome


def _on_accelerator(candidate: Candidate, request: Request, watch: Watch) -> Outcome:
    from onnxferry.providers.verify.child import NoChildError, run_trial_in_child

    earlier = verdict_cache.recall(candidate)
    if earlier is None or earlier.problem:
        compile_cache.discard(candidate)
    try:
        outcome = run_trial_in_child(
            candidate, request.probe_timeout or PROVIDERS[candidate.device.provider].timeout, watch
        )
    except NoChildError as error:
        outcome = run_trial(candidate) if request.providers else Outcome(error.as_problem())
    if outcome.problem and not outcome.is_skipped:
        compile_cache.discard(candidate)
    return outcome
