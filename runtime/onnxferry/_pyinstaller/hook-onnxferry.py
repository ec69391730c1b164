"""Collect the provider plugins, which the runtime imports by name."""

from importlib.util import find_spec

from PyInstaller.utils.hooks import collect_dynamic_libs

from onnxferry.providers.registry import PROVIDERS

_wanted = ["windowsml", *(row.plugin_package for row in PROVIDERS.values() if row.plugin_package)]
hiddenimports = [name for name in _wanted if find_spec(name)]
binaries = [
    library
    for name in hiddenimports
    for library in collect_dynamic_libs(name, search_patterns=["*.dll", "*.dylib", "*.so", "*.so.*"])
]
