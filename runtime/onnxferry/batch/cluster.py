"""`predict --ray`: the same job on Ray Data, with one `Classifier` to an actor."""

import json
import logging
import math
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxferry.batch.predictors import LocalPredictor
from onnxferry.batch.rows import Row
from onnxferry.errors import OnnxFerryError, SettingError, first_line, needs_extra
from onnxferry.model.folder import ExportedModel
from onnxferry.providers.registry import parse_provider
from onnxferry.providers.request import provider_names
from onnxferry.system.parallel import chunked

_NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0"}
os.environ.update(_NO_STATISTICS)
os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # Its C++ core reports errors even when all is well.

with needs_extra("ray", "--ray"):
    import ray
    import ray.data

_RESOURCES = {"num_cpus": "CPU", "num_gpus": "GPU"}
_NAMES_PER_BLOCK = 256
_CONNECT_SECONDS = 5
_RETRIES = 3  # Ray would run an image that crashes its actor for ever.


class ClusterError(OnnxFerryError):
    """Ray cannot be reached, or cannot finish the job."""


class RayPredictor:
    def __init__(self, model: ExportedModel, runtime: dict[str, Any], address: str) -> None:
        _require_reachable(address)
        runtime = runtime | {"threads": runtime["threads"] or 1}
        self._needs = {"num_cpus": runtime["threads"]}
        if any(parse_provider(name)[0].claims_gpu for name in provider_names(runtime["provider"])[:1]):
            self._needs["num_gpus"] = 1
        with _our_errors(address):
            options: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
            ray.init(
                address,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                runtime_env={"env_vars": _NO_STATISTICS},
                **options,
            )
            self._address, self._actors = address, self._room_for_actors()
            self._model = ray.put(model)
            # One worker chooses for all, so that every row comes from the same file on the same kind of device.
            chosen = ray.remote(_choose).options(**self._needs).remote(self._model, runtime)
            self.provider, self.precision = ray.get(chosen)
        self._runtime = runtime | {"provider": self.provider, "precision": self.precision}

    def rows(self, names: Iterable[str], top: int) -> Iterator[Row]:
        # As JSON, since Arrow refuses a file name that is not UTF-8.
        blocks = [{"names": json.dumps(block)} for block in chunked(names, _NAMES_PER_BLOCK)]
        if not blocks:
            return
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        with _our_errors(self._address):
            results = ray.data.from_items(blocks, override_num_blocks=len(blocks)).map(
                _Actor,
                fn_constructor_args=(self._model, self._runtime, Path.cwd(), top),
                compute=ray.data.ActorPoolStrategy(min_size=1, max_size=self._actors, initial_size=self._actors),
                max_task_retries=_RETRIES,
                **self._needs,
            )
            for block in results.iter_rows():
                yield from json.loads(block["rows"])

    def close(self) -> None:
        ray.shutdown()

    def _room_for_actors(self) -> int:
        """Ray would wait for ever for what no machine has."""
        needs = {_RESOURCES[name]: count for name, count in self._needs.items()}
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        room = sum(min(math.floor(has.get(name, 0) / count) for name, count in needs.items()) for has in machines)
        if not room:
            wanted = " and ".join(f"{count} {name}(s)" for name, count in needs.items())
            raise ClusterError(f"No machine in the Ray cluster has {wanted}; change --threads or --provider.")
        return int(room)


class _Actor:
    def __init__(self, model: Any, runtime: dict[str, Any], folder: Path, top: int) -> None:
        self._predictor, self._folder, self._top = LocalPredictor(ray.get(model), runtime), folder, top

    def __call__(self, block: dict[str, str]) -> dict[str, str]:
        names = json.loads(block["names"])
        paths = [os.path.join(self._folder, name) for name in names]  # noqa: PTH118 (a Path would respell it)
        rows = list(self._predictor.rows(paths, self._top))
        for row, name, path in zip(rows, names, paths, strict=True):
            row["source"] = name
            if "error" in row:
                row["error"] = row["error"].replace(path, name)
        return {"rows": json.dumps(rows)}


def _choose(model: ExportedModel, runtime: dict[str, Any]) -> tuple[str, str]:
    predictor = LocalPredictor(model, runtime)
    return predictor.provider, predictor.precision


def _require_reachable(address: str) -> None:
    """Ray would keep trying for many minutes."""
    if address in ("local", "auto"):
        return
    host, _, port = address.rpartition(":")
    if "/" in host or not port.isdecimal():
        raise SettingError(f"--ray takes local, auto, or the head's HOST:PORT, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise ClusterError(f"Cannot reach Ray at {address}: {first_line(error)}.") from error


@contextmanager
def _our_errors(address: str) -> Iterator[None]:
    try:
        yield
    except (ray.exceptions.RayError, ConnectionError) as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, OnnxFerryError):
            raise cause from error
        raise ClusterError(
            f"Ray at {address} failed: {first_line(cause)}. Each machine needs onnxferry, and the images at one path."
        ) from error
