"""A provider's devices. A plugin lists its own in a child process, and enters the app's only once it has passed."""

import json
import time
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from onnxferry.errors import OutputError, ProviderError
from onnxferry.providers import plugins
from onnxferry.providers.base import Device, Provider
from onnxferry.providers.cache_key import machine_key
from onnxferry.providers.discovery import at_index, built_in_name, find_devices
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.request import Request
from onnxferry.providers.verify.verdict_cache import FAILURE_SECONDS
from onnxferry.providers.verify.watch import Watch
from onnxferry.system.storage import write_whole

_TIMEOUT = 120.0


def listed_devices(provider: Provider, index: int | None, request: Request, watch: Watch, fresh: bool) -> list[Device]:
    plugin = None if built_in_name(provider) else plugins.unregistered(provider)
    if plugin is None:
        return find_devices(provider, index)
    path = request.cache_dir / "devices" / f"{machine_key(plugin)}.json"
    found = None if fresh else _recall(path)
    if found is None or (isinstance(found, str) and request.providers):
        from onnxferry.providers.verify.child import NoChildError, in_child

        watch.step(f"Looking for {provider.name} devices")
        try:
            found = in_child(partial(_devices_of, provider.name), request.probe_timeout or _TIMEOUT, watch)
        except NoChildError as error:
            if request.providers:
                return find_devices(provider, index)
            raise ProviderError(error.as_problem()) from error
        except ProviderError as error:
            found = str(error)
        with suppress(OutputError):
            write_whole(path, json.dumps(found, default=asdict).encode())
    if isinstance(found, str):
        raise ProviderError(found)
    return at_index(found, index)


def _devices_of(name: str) -> list[Device]:
    return find_devices(PROVIDERS[name])


def _recall(path: Path) -> list[Device] | str | None:
    """The devices, or why there are none. Either may change, so neither stands for long."""
    with suppress(OSError, RecursionError, TypeError, ValueError):
        if time.time() - path.stat().st_mtime < FAILURE_SECONDS:
            found = json.loads(path.read_bytes())
            return found if isinstance(found, str) else [Device(**fields) for fields in found] or None
    return None
