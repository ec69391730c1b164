"""Time an ONNX classifier from elsewhere, as it is, on each provider."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from onnxferry import Preprocessing
from onnxferry.cpus import usable_cpus
from onnxferry.errors import ModelError, ProviderError, SettingError
from onnxferry.ort import open_session, session_options
from onnxferry.plain_onnx import PlainOnnx
from onnxferry.probes import TOLERANCES, probe_error, probe_images
from onnxferry.progress import Progress
from onnxferry.providers import placement
from onnxferry.providers.discovery import find_devices
from onnxferry.providers.registry import PROVIDERS, parse_provider
from onnxferry.providers.selection import provider_names
from onnxferry.providers.sessions import open_on_device
from onnxferry_bench.comparison import absent, checked_batch_sizes, describe_machine
from onnxferry_bench.contenders import Contender, Runner
from onnxferry_bench.race import race
from onnxferry_bench.results import Comparison

_TOLERANCE = TOLERANCES["int8"]  # The file may be int8.


def compare_plain(path: Path, provider: str, batch_sizes: Sequence[int], progress: Progress) -> Comparison:
    plain = PlainOnnx.read(path)
    if plain.size is None:
        raise ModelError(f"{path} leaves its image size free: export it with --size first.")
    if plain.batch and set(batch_sizes) - {plain.batch}:
        raise SettingError(f"{path} fixes its batch size at {plain.batch}; `onnxferry export` can free it.")
    # Any pixels will do for timing.
    preprocessing = Preprocessing(plain.size, plain.channels, std=[1 / 255 if plain.dtype == "uint8" else 1])
    sizes = checked_batch_sizes([plain.batch] if plain.batch else batch_sizes, preprocessing.shape)
    named = provider_names(provider)
    contenders, missing = [], []
    for name in named or PROVIDERS:
        row, index = parse_provider(name)
        try:
            for device in find_devices(row, index):
                opener = partial(_open, plain, preprocessing, row.name, device.index)
                contenders.append(Contender(path.name, device.name, plain.dtype, opener, len(plain.content)))
        except ProviderError as error:
            if named:
                raise ProviderError(f"Cannot use {name}: {error}. {row.remedy}") from error
            missing.append(name)
    results, dropped = race(contenders, probe_images(preprocessing.shape), sizes, (), None, progress)
    if named and dropped:
        raise ProviderError(f"Cannot use {' '.join(dropped)}")
    return Comparison(results, sizes, 0, dropped + absent(missing), describe_machine())


def _open(plain: PlainOnnx, preprocessing: Preprocessing, provider: str, index: int) -> Runner:
    (device,) = find_devices(PROVIDERS[provider], index)
    if provider == "cpu":
        session = open_session(plain.content, session_options(usable_cpus()))
    elif provider == "npu" and (plain.batch != 1 or "fp32" not in device.kinds):
        raise ProviderError("the NPU needs a file made for it: export this one with --target ryzen-ai")
    else:
        session = open_on_device(device, plain.content, [(device.ort_name, dict(device.options))], None, True)
        probes = preprocessing.normalise(probe_images(preprocessing.shape))
        probes = probes[[row % len(probes) for row in range(plain.batch or len(probes))]]
        expected, found = plain.scores(probes), session.run(None, {plain.input_name: plain.arrange(probes)})[0]
        placement.share_on_device(session)
        if probe_error(found.reshape(expected.shape), expected, float(expected.max() - expected.min())) > _TOLERANCE:
            raise ProviderError("its answers differ from the CPU's")
    return Runner(
        lambda batch: session.run(None, {plain.input_name: batch})[0],
        lambda pixels: plain.arrange(preprocessing.normalise(pixels)),
    )
