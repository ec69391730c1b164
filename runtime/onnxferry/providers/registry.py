"""The table of providers. To add one, write its file in `backends`, and list it here."""

import re

from onnxferry.errors import SettingError, require_choice
from onnxferry.providers.backends import coreml, cpu, cuda, directml, migraphx, openvino, ryzen_ai, tensorrt, webgpu
from onnxferry.providers.base import Provider

PROVIDERS: dict[str, Provider] = {
    backend.PROVIDER.name: backend.PROVIDER
    for backend in (cpu, cuda, tensorrt, migraphx, directml, ryzen_ai, openvino, coreml, webgpu)
}
_ALIASES = {alias: row.name for row in PROVIDERS.values() for alias in row.aliases}


def parse_provider(text: str) -> tuple[Provider, int | None]:
    """Split a name such as `cuda:1` into its provider and device index."""
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,4}))?", text.strip().lower()) if isinstance(text, str) else None
    if match is None or match[1] == "auto":
        raise SettingError(f"Unknown provider {text!r}; give auto alone, or names such as cpu or cuda:1.")
    require_choice("provider", match[1], ["auto", *PROVIDERS, *_ALIASES])
    return PROVIDERS[_ALIASES.get(match[1], match[1])], int(match[2]) if match[2] else None
