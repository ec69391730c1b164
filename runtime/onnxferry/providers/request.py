"""What a caller asks of the choice of device."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxferry.errors import SettingError, require_choice
from onnxferry.model.variants import PRECISIONS
from onnxferry.providers.registry import parse_provider
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.storage import StrPath, cache_folder

GOALS = ("latency", "throughput", "efficiency")


@dataclass(frozen=True)
class Request:
    providers: tuple[str, ...]
    """Names to try in order; empty for `auto`."""
    precision: str
    goal: str
    threads: int
    cache_dir: Path
    probe_timeout: float | None = None

    @classmethod
    def of(
        cls,
        provider: str | Sequence[str] = "auto",
        precision: str = "auto",
        goal: str = "latency",
        threads: int | None = None,
        cache_dir: StrPath | None = None,
        probe_timeout: float | None = None,
    ) -> "Request":
        """From the options that `Classifier` documents."""
        if not isinstance(cache_dir or "", str | os.PathLike):
            raise SettingError(f"cache_dir must be a path, not {cache_dir!r}.")
        cache = Path(cache_dir or cache_folder()).absolute()
        return cls(
            provider_names(provider),
            precision,
            goal,
            usable_cpus() if threads is None else threads,
            cache,
            probe_timeout,
        )

    def as_options(self) -> dict[str, Any]:
        """For another machine, which chooses its own device, and has its own cache folder unless one was given."""
        options = {name: getattr(self, name) for name in ("precision", "goal", "threads", "probe_timeout")}
        cache_dir = None if self.cache_dir == cache_folder().absolute() else self.cache_dir
        return {"provider": self.providers or "auto", "cache_dir": cache_dir, **options}

    def __post_init__(self) -> None:
        for name in self.providers:
            parse_provider(name)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("goal", self.goal, GOALS)
        if type(self.threads) is not int or not 1 <= self.threads <= 1024:
            raise SettingError(f"threads must be a whole number from 1 to 1024, not {self.threads!r}.")
        timeout = self.probe_timeout
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise SettingError(f"probe_timeout must be a number of seconds above zero, not {timeout!r}.")


def provider_names(provider: str | Sequence[str]) -> tuple[str, ...]:
    if not isinstance(provider, Sequence) or not provider:
        raise SettingError(f"provider must be a name or a list of names, not {provider!r}.")
    names = tuple(provider.split(",") if isinstance(provider, str) else provider)
    return () if len(names) == 1 and str(names[0]).lower() == "auto" else names
