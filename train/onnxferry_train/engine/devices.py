"""Choose the device to train on, and the precision that it is fast at."""

import torch

from onnxferry.errors import SettingError, require_choice

_NAMES = ("auto", "cpu", "cuda", "rocm", "mps", "directml")


def available_devices() -> list[str]:
    """PyTorch's devices on this machine, the CPU first. PyTorch calls a ROCm GPU `cuda` too."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    return ["cpu", *gpus, *["mps"] * torch.backends.mps.is_available()]


def find_device(text: str, local_rank: int = 0) -> torch.device:
    name, _, index = text.lower().partition(":")
    require_choice("device", name, _NAMES)
    if name == "directml":
        raise SettingError(
            "PyTorch's DirectML plugin works only with an old torch that onnxferry does not support. On Windows, "
            "train with --device cpu, or on a GPU with PyTorch's CUDA build or AMD's ROCm build; "
            "the exported model still runs on DirectML."
        )
    available = available_devices()
    if name == "auto":
        name = available[-1].partition(":")[0]
    wanted = f"cuda:{index or local_rank}" if name in ("cuda", "rocm") else name
    if wanted not in available:
        raise SettingError(
            f"PyTorch finds no {text} device here, only {', '.join(available)}: "
            "install the PyTorch build for that GPU, or use --device cpu."
        )
    return torch.device(wanted)


def has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
