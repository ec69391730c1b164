"""The Ryzen AI NPU: which generation this is, and the options and files that it takes."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from onnxferry.errors import ProviderError, install_hint
from onnxferry.providers.base import COMPILE_TIMEOUT, Candidate, Device, Engine, Provider, swap_runtime_hint
from onnxferry.providers.devices import ep_devices
from onnxferry.providers.engines.fixed_batch import FixedBatchEngine
from onnxferry.providers.engines.sessions import compile_cache

PHOENIX, STRIX = 0x1502, 0x17F0
_CHIP_NAMES = {PHOENIX: "Ryzen AI NPU (Phoenix or Hawk Point)", STRIX: "Ryzen AI NPU (Strix or Krackan)"}
_XCLBIN = "voe-4.0-win_amd64/xclbins/phoenix/4x4.xclbin"
_CACHE_KEY = "model"
_REPORT = "placement.json"


def _identify(device: Device) -> Device:
    chip = next((chip for chip in _CHIP_NAMES if chip in _amd_device_ids(device)), None)
    if chip is None:
        raise ProviderError("no Ryzen AI NPU was found; it may be turned off in the firmware")
    device = replace(device, description=_CHIP_NAMES[chip])
    if chip == STRIX:
        return replace(device, hardware="npu-strix", options={"target": "X2"})
    options = {"target": "X1", "xlnx_enable_py3_round": "0"}
    if device.plugin_version is None:  # Windows ML's provider comes with no installation folder.
        xclbin = Path(os.environ.get("RYZEN_AI_INSTALLATION_PATH", "%RYZEN_AI_INSTALLATION_PATH%"), _XCLBIN)
        # Without it the provider compiles for Strix, then times out.
        if not xclbin.is_file():
            raise ProviderError(
                f"this Phoenix or Hawk Point NPU needs {xclbin}, which Ryzen AI 1.7.1 has and 1.8.0 lacks"
            )
        options["xclbin"] = str(xclbin)
    return replace(device, hardware="npu-phoenix", options=options)


def _open(candidate: Candidate, record_placement: bool) -> Engine:
    file = candidate.file
    if file.signature.batch_axis is None and any(tensor.shape[:1] != (1,) for tensor in file.probes()[0]):
        raise ProviderError("the NPU takes a batch of one: export this model with --target ryzen-ai")
    options = {
        **candidate.device.options,
        "cache_dir": str(compile_cache(candidate)),
        "cache_key": _CACHE_KEY,
        "enable_cache_file_io_in_mem": "0",
    }
    if record_placement:
        os.environ["XLNX_ONNX_EP_REPORT_FILE"] = _REPORT
    # In a larger batch, the NPU can leave rows unwritten and report no error.
    return FixedBatchEngine(candidate, [(candidate.device.ort_name, options)], (1,), record_placement)


def _reported_node_share(candidate: Candidate) -> float | None:
    """The provider's own count, which sees inside the subgraphs that it fuses."""
    for report in compile_cache(candidate).glob(f"*/{_REPORT}"):
        counts = {entry["name"]: entry["nodeNum"] for entry in json.loads(report.read_bytes())["deviceStat"]}
        off_cpu = sum(count for name, count in counts.items() if name != "all" and "CPU" not in name)
        if not off_cpu:
            raise ProviderError("its compiler turned the model down, so it would run on the CPU")
        return float(off_cpu / counts["all"])
    return None


def _amd_device_ids(device: Device) -> set[int]:
    listed = {ep_device.device.device_id for ep_device in ep_devices(device.ort_name)}
    return listed & set(_CHIP_NAMES) or {int(found, 16) for found in re.findall(r"VEN_1022&DEV_(\w{4})", pci_ids())}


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
    timeout=COMPILE_TIMEOUT,
    tolerance=0.1,  # It compiles fp32 to bf16.
)
