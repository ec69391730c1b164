"""A stand-in for accelerators, at ONNX Runtime's boundary. The CPU does the sums.

It copies ONNX Runtime's documented behaviour, including its bad habits: a provider that is missing is
dropped in silence, and one that fails prints to stdout and falls back unless that is turned off.
`provider_rules` holds what is special to each provider.
It proves our logic, not any hardware. ORT_DOUBLE holds its settings, as JSON.
"""

import json
import os
import threading
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import provider_rules
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, Fail

CPU = "CPUExecutionProvider"
RealSession, real_devices = ort.InferenceSession, ort.get_ep_devices
_running = threading.Lock()
_libraries = {}


def settings():
    return json.loads(os.environ["ORT_DOUBLE"])


def record(**event):
    with Path(settings()["folder"], "events").open("a") as log:
        log.write(json.dumps({"pid": os.getpid(), **event}) + "\n")


class Options(ort.SessionOptions):
    plugin = None
    batch = None
    recording = False

    def add_provider_for_devices(self, devices, options):
        assert len(devices) == 1
        assert all(isinstance(value, str) for value in options.values())
        self.plugin = (devices[0].ep_name, options)

    def add_free_dimension_override_by_name(self, name, size):
        self.batch = size
        super().add_free_dimension_override_by_name(name, size)

    def add_session_config_entry(self, key, value):
        self.recording |= key == "session.record_ep_graph_assignment_info"
        super().add_session_config_entry(key, value)


class DeviceValue:
    ortvalue_from_numpy = ort.OrtValue.ortvalue_from_numpy

    def __init__(self, shape, dtype):
        self.array = np.zeros(shape, dtype)

    @staticmethod
    def ortvalue_from_shape_and_type(shape, dtype, device_type, device_id):
        assert device_type == "cuda"
        return DeviceValue(shape, dtype)

    def update_inplace(self, array):
        assert array.shape == self.array.shape
        assert array.flags.c_contiguous
        self.array[:] = array

    def numpy(self):
        return self.array.copy()


class Binding(dict):
    bind_ortvalue_input = bind_ortvalue_output = dict.__setitem__


class OldSession:
    """As in ONNX Runtime 1.23, which cannot be asked where the nodes went."""

    def __init__(self, content, options, providers=None, enable_fallback=True, **others):
        given = settings()
        self._fault, self._options, self._calls, self._graphs = given.get("fault"), options, 0, {}
        name, provider_options = providers[0] if providers else options.plugin
        self._fallbacks = [other for other, _ in (providers or [])[1:]]
        self._name = name if name == given["provider"] and self._fault != "libraries missing" else CPU
        if name != CPU:
            record(
                provider=name,
                options=provider_options,
                also=self._fallbacks,
                by_plugin=not providers,
                batch=options.batch,
                mem_pattern=options.enable_mem_pattern,
            )
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        if self._name != CPU:
            provider_rules.check_options(name, provider_options, by_plugin=not providers)
            if "Vitis" in name and not provider_rules.npu_takes(content, provider_options, _libraries.get(name, "")):
                self._fault = "rejected"
            provider_rules.compile_model(name, provider_options, options.batch, given, record)
            self._open(provider_options, enable_fallback)
        self._session = RealSession(content, options, [CPU])

    def _open(self, provider_options, enable_fallback):
        print("Providers print what they like.") if "ONNXFERRY_TRIAL" in os.environ else None
        if self._fault == "abort":
            os.abort()
        if self._fault == "hang":
            time.sleep(60)
        if self._fault == "no graphs" and provider_options.get("enable_cuda_graph"):
            raise Fail("This session cannot use the graph capture feature")
        if self._is_lost() or int(provider_options.get("device_id", 0)) >= settings().get("devices", 1):
            if not enable_fallback:
                raise EPFail("[ONNXRuntimeError] : 11 : EP_FAIL : no such adapter")
            print("*************** EP Error ***************")
            self._name = CPU
        if report := "cache_key" in provider_options and os.environ.get("XLNX_ONNX_EP_REPORT_FILE"):
            counts = {"all": 20, "CPU": 20} if self._fault == "rejected" else {"all": 20, "CPU": 2, "NPU": 18}
            folder = Path(provider_options["cache_dir"], provider_options["cache_key"])
            folder.mkdir(exist_ok=True)
            stats = [{"name": name, "nodeNum": count} for name, count in counts.items()]
            (folder / report).write_text(json.dumps({"deviceStat": stats}))

    def _is_lost(self):
        return Path(settings()["folder"], "lost").exists()

    def get_providers(self):
        return list(dict.fromkeys([self._name, *self._fallbacks, CPU]))

    def _placement(self):
        def place(op_type):
            on_cpu = self._fault == "no nodes" or (self._fault == "no convolutions" and op_type == "Conv")
            return [*self._fallbacks, CPU][0] if on_cpu or op_type == "Cast" else self._name

        return [(place(op_type), op_type) for op_type in ("Cast", "Conv", "Relu", "Gemm")]

    def end_profiling(self):
        path = Path(self._session.end_profiling())
        events = [{"name": op, "args": {"op_name": op, "provider": name}} for name, op in self._placement()]
        path.write_text(json.dumps(events))
        return str(path)

    def run(self, names, feed):
        if self._name == CPU:
            time.sleep(settings().get("cpu_delay", 0))
            return self._session.run(names, feed)
        if "fails_on" in settings() and zlib.crc32(feed["image"]) == settings()["fails_on"]:
            record(failed=True)
            raise EPFail("[ONNXRuntimeError] : 11 : EP_FAIL : the kernel failed on this input")
        if not _running.acquire(blocking=False):
            os.abort()  # As DirectML and WebGPU do when runs overlap.
        try:
            outputs, spoiled = self._session.run(names, feed), settings().get("output", 0)
            outputs[spoiled] = self._spoil(outputs[spoiled])
            return outputs
        finally:
            _running.release()

    def _spoil(self, logits):
        self._calls += 1
        if self._is_lost():
            raise EPFail("[ONNXRuntimeError] : 11 : EP_FAIL : 887A0005 The GPU device instance has been suspended")
        time.sleep(2 if self._fault == "slow start" and self._calls == 1 and len(logits) == 1 else 0)
        time.sleep(settings().get("device_delay", 0))
        if self._fault == "abort on first run":
            os.abort()
        if self._fault == "first row only":
            logits[1:] = 0
        if self._fault in ("nan", "zeros"):
            return logits * (np.nan if self._fault == "nan" else 0)
        return logits[..., ::-1] if self._fault == "wrong" else logits

    def get_outputs(self):
        return self._session.get_outputs()

    def io_binding(self):
        return self._session.io_binding() if self._name == CPU else Binding()

    def run_with_iobinding(self, binding, run_options=None):
        if self._name == CPU:
            time.sleep(settings().get("cpu_delay", 0))
            self._session.run_with_iobinding(binding)
            return
        # A graph replays the buffers that it was captured with, whatever is bound now.
        key = threading.get_ident(), run_options.get_run_config_entry("gpu_graph_id")
        if key not in self._graphs:
            record(captured=key)
        captured = self._graphs.setdefault(key, dict(binding))
        captured["logits"].array[:] = self.run(["logits"], {"image": captured["image"].array})[0]


class Session(OldSession):
    def get_provider_graph_assignment_info(self):
        if not self._options.recording:
            raise Fail("Session configuration entry 'session.record_ep_graph_assignment_info' must be set")
        return [
            SimpleNamespace(ep_name=name, get_nodes=lambda op_type=op_type: [SimpleNamespace(op_type=op_type)])
            for name, op_type in self._placement()
        ]


def install(patch):
    given, registered = settings(), []
    _libraries.clear()

    def register(name, path):
        record(registered=path)
        if name in registered or given.get("fault") == "plugin aborts":
            os.abort()
        _libraries[name] = path
        registered.append(name)

    def devices():
        listed = given["provider"] in registered if given.get("plugin") else given.get("listed", True)
        kind = "NPU" if "Vitis" in given["provider"] else "GPU"
        return real_devices()[:1] + [
            SimpleNamespace(
                ep_name=given["provider"],
                ep_options={} if kind == "NPU" else {"device_id": str(index)},
                device=SimpleNamespace(
                    type=SimpleNamespace(name=kind), vendor="Double", device_id=given.get("chip", 1), metadata={}
                ),
            )
            for index in range(given.get("devices", 1) if listed else 0)
        ]

    patch(ort, "InferenceSession", OldSession if given.get("old") else Session)
    patch(ort, "SessionOptions", Options)
    patch(ort, "OrtValue", DeviceValue)
    patch(ort, "get_available_providers", lambda: [CPU] if given.get("plugin") else [given["provider"], CPU])
    patch(ort, "get_ep_devices", devices)
    patch(ort, "register_execution_provider_library", register)
    patch(ort, "preload_dlls", lambda: print("Failed to load libcudnn"))
    if "pnputil" in given:
        from onnxferry.providers.backends import ryzen_ai

        patch(ryzen_ai, "pci_ids", lambda: given["pnputil"])
