"""The Ryzen AI NPU: which generation this is, and the options and files that it takes."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from onnxferry.errors import ProviderError, install_hint
from onnxferry.model.variants import PHOENIX, STRIX, STRIX_BY_WINDOWS_ML
from onnxferry.providers.base import Candidate, Device, Engine, Provider, swap_runtime_hint
from onnxferry.providers.devices import ep_devices
from onnxferry.providers.engines.compile_cache import compile_cache, compiled_folder
from onnxferry.providers.engines.fixed_batch import FixedBatchEngine
from onnxferry.providers.engines.sessions import ProviderList
from onnxferry.providers.windows_ml import outside_windows_apps

_PHOENIX_ID, _STRIX_ID = 0x1502, 0x17F0
_LATER_IDS = {0x17F1, 0x17F2, 0x17F3, 0x1B0B}  # From Linux's amdxdna driver.
_CHIP_NAMES = {_PHOENIX_ID: "Phoenix or Hawk Point", _STRIX_ID: "Strix or Krackan"}
_XCLBIN = "voe-4.0-win_amd64/xclbins/phoenix/4x4.xclbin"
_CACHE_KEY = "model"
_REPORT = "placement.json"
_STRAY_FILES = ("original-info-signature.txt", "original-model-signature.txt")


def _identify(device: Device) -> Device:
    chip = _chip(device)
    device = replace(device, description=f"Ryzen AI NPU ({_CHIP_NAMES.get(chip, f'chip {chip:04X}')})")
    if chip != _PHOENIX_ID:
        kind = STRIX if device.plugin_version is None else STRIX_BY_WINDOWS_ML
        return replace(device, hardware=kind, options={"target": "X2"} if chip == _STRIX_ID else {})
    options = {"target": "X1", "xlnx_enable_py3_round": "0"}
    if device.plugin_version is None:  # Windows ML's provider comes with no installation folder.
        xclbin = Path(os.environ.get("RYZEN_AI_INSTALLATION_PATH", "%RYZEN_AI_INSTALLATION_PATH%"), _XCLBIN)
        # Without it the provider compiles for Strix, then times out.
        if not xclbin.is_file():
            raise ProviderError(
                f"this Phoenix or Hawk Point NPU needs {xclbin}, which Ryzen AI 1.7.1 has and 1.8.0 lacks"
            )
        options["xclbin"] = str(xclbin)
    return replace(device, hardware=PHOENIX, options=options)


def _needs_bf16(candidate: Candidate) -> bool:
    return candidate.precision != "int8"


def _providers(candidate: Candidate, batch_size: int | None) -> ProviderList:
    options = {
        **candidate.device.options,
        "cache_dir": compile_cache(candidate, batch_size),
        "cache_key": _CACHE_KEY,
        "enable_cache_file_io_in_mem": "0",
    }
    if _needs_bf16(candidate):
        options.pop("target", None)  # It would force the integer compiler, which takes no float node.
    return [(candidate.device.ort_name, options)]


def _open(candidate: Candidate, record_placement: bool) -> Engine:
    file = candidate.file
    # In a larger batch, the NPU can leave rows unwritten and report no error.
    if file.signature.batch_axis is None and any(np.ndim(each) > 1 and len(each) > 1 for each in file.probes()[0]):
        raise ProviderError("the NPU takes a batch of one")
    if record_placement:
        os.environ["XLNX_ONNX_EP_REPORT_FILE"] = _REPORT
    strays = [path.absolute() for path in map(Path, _STRAY_FILES) if not path.exists()]
    try:
        return FixedBatchEngine(candidate, _providers, (1,), record_placement, fixes_shapes=True)
    finally:
        for path in strays:  # The provider writes these into the app's working folder.
            with suppress(OSError):
                path.unlink()


def _reported_node_share(candidate: Candidate) -> float | None:
    """The provider's own count, which sees inside the subgraphs that it fuses."""
    for report in compiled_folder(candidate).rglob(_REPORT):
        counts = {entry["name"]: entry["nodeNum"] for entry in json.loads(report.read_bytes())["deviceStat"]}
        off_cpu = sum(count for name, count in counts.items() if name != "all" and "CPU" not in name)
        if not off_cpu:
            raise ProviderError("its compiler turned the model down, so it would run on the CPU")
        return float(off_cpu / counts["all"])
    return None


def _chip(device: Device) -> int:
    """A known id if there is one, or else that of any NPU that the provider lists."""
    known = {*_CHIP_NAMES, *_LATER_IDS}
    listed = [found.device for found in ep_devices(device.ort_name)]
    chips = (
        known & {found.device_id for found in listed}
        or known & {int(found, 16) for found in re.findall(r"VEN_1022&DEV_(\w{4})", pci_ids())}
        or {found.device_id for found in listed if found.type.name == "NPU"}
    )
    if not chips:
        raise ProviderError("no Ryzen AI NPU was found; it may be turned off in the firmware")
    return min(chips)


@cache
def pci_ids() -> str:
    """The machine's PCI ids, written as Windows writes them."""
    if sys.platform != "win32":
        events = "".join(path.read_text() for path in Path("/sys/bus/pci/devices").glob("*/uevent"))
        return re.sub(r"PCI_ID=(\w+):", r"VEN_\1&DEV_", events)
    command = [
        str(Path(os.environ["SYSTEMROOT"], "System32", "pnputil.exe")),
        "/enum-devices",
        "/bus",
        "PCI",
        "/deviceids",
    ]
    try:
        listing = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return listing.stdout.decode("ascii", "ignore").upper()


PROVIDER = Provider(
    "npu",
    ("VitisAIExecutionProvider",),
    "It needs a Ryzen AI PC with a current NPU driver, and either AMD's Ryzen AI environment or "
    f"Windows ML: {swap_runtime_hint('windowsml')}, then run `onnxferry providers --install`.",
    _open,
    hardware="npu",
    plugin_device_type="NPU",
    from_windows_ml=True,
    identify=_identify,
    reported_node_share=_reported_node_share,
    needs_own_file=f"To make the NPU's file, {install_hint('quark')} and export with --target ryzen-ai.",
    compiles=True,
    is_slow_to_compile=_needs_bf16,
    least_call_seconds=100e-6,
    has_batches=False,
    library_to_load=outside_windows_apps,
    tolerance=0.1,  # It compiles fp32 to bf16.
)
