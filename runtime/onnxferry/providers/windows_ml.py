"""Windows ML's catalog, through which Windows Update delivers providers such as the NPU's."""

import ctypes
import importlib
import importlib.util
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from onnxferry.errors import ProviderError, first_line, install_hint
from onnxferry.system.ort import onnxruntime
from onnxferry.system.storage import cache_folder

if sys.platform == "win32":
    import _winapi


def is_installed() -> bool:
    return importlib.util.find_spec("windowsml") is not None


def ready_library(ort_names: Collection[str]) -> tuple[str, str, str] | None:
    """The name, library and version of a provider that is already on this PC. Never downloads."""
    for handle in _handles(ort_names):
        if handle.ready_state.name == "NotPresent":
            raise ProviderError(
                f"Windows ML offers {handle.name}, but it is not downloaded; run `onnxferry providers --install`"
            )
        _make_ready(handle)
        if handle.library_path:
            return handle.name, handle.library_path, handle.version
    return None


def install(ort_names: Collection[str]) -> tuple[list[str], list[str]]:
    """Download those of the providers that Windows ML offers for this PC. Returns their names, and any failures."""
    if not is_installed():
        raise ProviderError(f"Downloading providers needs Windows ML: on Windows 11, {install_hint('windowsml')}.")
    ready, failures = [], []
    for handle in _handles(ort_names):
        try:
            _make_ready(handle)
            ready.append(handle.name)
        except ProviderError as error:
            failures.append(str(error))
    return ready, failures


def outside_windows_apps(library: Path) -> Path:
    """The same library, through a link to its package. A compiler fails on the space in Program Files."""
    package = next((folder for folder in library.parents if folder.parent.name.lower() == "windowsapps"), None)
    if package is None:
        return library
    link = cache_folder().absolute() / "plugins" / package.name
    with suppress(OSError):
        link.parent.mkdir(parents=True, exist_ok=True)
        if sys.platform == "win32":
            _winapi.CreateJunction(str(package), str(link))  # Unlike a symbolic link, it needs no privilege.
        else:
            link.symlink_to(package)
    linked = link / library.relative_to(package)
    return linked if linked.exists() else library


def _make_ready(handle: Any) -> None:
    try:
        handle.ensure_ready()
    except OSError as error:
        raise ProviderError(
            f"Windows ML could not prepare {handle.name} ({first_line(error)}); "
            "paused updates, a pending restart or a policy can block it"
        ) from error


def _handles(ort_names: Collection[str]) -> list[Any]:
    wanted = {name.lower() for name in ort_names}
    try:
        return [handle for handle in _catalog().find_all_providers() if handle.name.lower() in wanted]
    except OSError as error:
        reason = "its library does not load" if isinstance(error, FileNotFoundError) else first_line(error)
        raise ProviderError(
            f"Windows ML's catalog did not open ({reason}); it needs Windows 11 24H2 or later"
        ) from error


@cache
def _catalog() -> Any:
    """Kept for the life of the process, since its handles die with it."""
    library = Path(onnxruntime().__path__[0], "capi", "onnxruntime.dll")
    if sys.platform == "win32" and library.exists():
        ctypes.WinDLL(str(library))  # Plugins would otherwise bind to the older copy in System32.
    return importlib.import_module("windowsml").EpCatalog()
