"""Find out where a session's nodes went. A provider can attach and still take none of them."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from onnxferry.errors import ProviderError
from onnxferry.system.ort import CPU_PROVIDER, onnxruntime


def scratch_folder() -> Path:
    """A new folder that goes when the process ends."""
    return Path(tempfile.mkdtemp(dir=_scratch_root().name))


@cache
def _scratch_root() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="onnxferry-", ignore_cleanup_errors=True)


def _reports_assignments() -> bool:
    return hasattr(onnxruntime().InferenceSession, "get_provider_graph_assignment_info")


def ask_for_record(options: Any) -> None:
    if _reports_assignments():
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    else:  # ONNX Runtime 1.23 tells only through a profile.
        options.enable_profiling = True
        options.profile_file_prefix = str(scratch_folder() / "profile")


def share_on_device(session: Any) -> float:
    """The share of the nodes that the session's first provider took. Raises unless it has all the heavy ones."""
    nodes, fallbacks = _nodes(session), {CPU_PROVIDER, *session.get_providers()[1:]}
    left = [(provider, op_type) for provider, op_type in nodes if provider in fallbacks]
    others = {provider.removesuffix("ExecutionProvider") for provider, _ in left} - {"CPU"}
    place = " and ".join(sorted(others)) or "the CPU"
    if len(left) == len(nodes):
        raise ProviderError(f"it attached but took no node, so the model would run on {place}")
    # The outer casts and Quantize/Dequantize pair stay on the CPU in a healthy NPU model.
    if heavy := [op_type for _, op_type in left if re.search("Conv|Gemm|MatMul", op_type)]:
        raise ProviderError(f"it left {len(heavy)} {' and '.join(sorted(set(heavy)))} node(s) on {place}")
    return 1 - len(left) / len(nodes)


def _nodes(session: Any) -> list[tuple[str, str]]:
    if _reports_assignments():
        parts = session.get_provider_graph_assignment_info()
        return [(part.ep_name, node.op_type) for part in parts for node in part.get_nodes()]
    events = json.loads(Path(session.end_profiling()).read_bytes())
    kernels = {event["name"]: event["args"] for event in events if "provider" in event.get("args", {})}
    return [(kernel["provider"], kernel["op_name"]) for kernel in kernels.values()]
