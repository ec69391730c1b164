"""Register provider plugins with ONNX Runtime: at most once a process, since a second try can crash it."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from onnxferry.errors import ProviderError, first_line
from onnxferry.providers import windows_ml
from onnxferry.providers.base import Provider
from onnxferry.providers.devices import ep_devices
from onnxferry.system.ort import onnxruntime
from onnxferry.system.parallel import fork_safe_lock

_lock = fork_safe_lock()
_versions: dict[str, str] = {}
_refusals: dict[str, str] = {}


def own_devices(provider: Provider, ort_name: str) -> dict[int, Any]:
    """By their places among all that the plugin lists."""
    listed = enumerate(ep_devices(ort_name))
    return {at: found for at, found in listed if provider.plugin_device_type in (None, found.device.type.name)}


def registered_version(provider: Provider) -> str | None:
    return _versions.get(provider.name)


def register(provider: Provider) -> None:
    """Register the provider's plugin, if one is installed and nobody has done so yet."""
    with _lock:
        if provider.name in _refusals:
            raise ProviderError(_refusals[provider.name])
        plugin = unregistered(provider)
        if plugin is None:
            return
        name, library, version = plugin
        try:
            onnxruntime().register_execution_provider_library(name, str(provider.library_to_load(Path(library))))
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            _refusals[provider.name] = f"its plugin did not load: {first_line(error)}"
            raise ProviderError(_refusals[provider.name]) from error
        _versions[provider.name] = version


def unregistered(provider: Provider) -> tuple[str, str, str] | None:
    """The name, library and version of its plugin, if that is installed and not loaded yet."""
    if provider.name in _versions or any(own_devices(provider, name) for name in provider.ort_names):
        return None
    if provider.plugin_package and importlib.util.find_spec(provider.plugin_package):
        try:
            package = importlib.import_module(provider.plugin_package)
            library = package.get_library_path()
            stats = Path(library).stat()
        except (ImportError, OSError, RuntimeError) as error:
            raise ProviderError(f"its plugin is damaged: {first_line(error)}") from error
        return package.get_ep_name(), library, f"{stats.st_size}-{stats.st_mtime_ns}"
    return (
        windows_ml.ready_library(provider.ort_names) if provider.from_windows_ml and windows_ml.is_installed() else None
    )
