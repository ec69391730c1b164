"""Models from timm and torchvision, with the labels and preprocessing that their weights came with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from torch import nn

from onnxferry.errors import DownloadError, OnnxFerryError, SettingError, first_line
from onnxferry.labels import made_distinct
from onnxferry.preprocessing import Preprocessing
from onnxferry_train.heads import head_of


def is_pretrained(name: str) -> bool:
    return name.startswith(("timm/", "torchvision/"))


def build(
    name: str, classes: int, preprocessing: Preprocessing, download: bool = False, linear_head: bool = False
) -> nn.Module:
    """The architecture with `classes` outputs. With `download`, all but a new head is pretrained.

    `linear_head` drops a ReLU after the head, as SqueezeNet has. A head that is fitted by regression needs that.
    """
    library, short_name = _split(name)
    if library == "timm":
        import timm

        # A transformer's position embedding is made for one size.
        resizable = _timm_config(short_name).get("fixed_input_size")
        sizing: dict[str, Any] = {"img_size": preprocessing.size} if resizable else {}
        with _fetching(name):
            return timm.create_model(
                short_name, download, num_classes=classes, in_chans=preprocessing.channels, **sizing
            )
    import torchvision

    weights = _torchvision_weights(short_name)
    with _fetching(name):
        architecture = short_name.partition(".")[0]
        # These two change their input and shed a second output only when given pretrained weights.
        as_pretrained = {"transform_input": True, "init_weights": False}
        settings = as_pretrained if architecture in ("googlenet", "inception_v3") and not download else {}
        if architecture == "googlenet" and not download:
            settings["aux_logits"] = False
        module: nn.Module = torchvision.models.get_model(
            architecture, weights=weights if download else None, **settings
        )
    if classes != len(weights.meta["categories"]):
        _replace_head(module, classes)
    if linear_head:
        layers = list(module.named_modules())
        for layer_name, layer in layers[layers.index(head_of(module)) :]:
            if isinstance(layer, nn.ReLU):
                module.set_submodule(layer_name, nn.Identity())
    return module


def whole_frame_preprocessing(name: str) -> Preprocessing:
    """The size and normalisation that the weights expect, without their crop."""
    library, short_name = _split(name)
    if library == "timm":
        config = _timm_config(short_name)
        return Preprocessing(config["input_size"][1:], config["input_size"][0], config["mean"], config["std"])
    preset = _torchvision_weights(short_name).transforms()
    return Preprocessing((preset.crop_size[0],) * 2, 3, preset.mean, preset.std)


def native_preprocessing(name: str) -> Preprocessing:
    """The convention with which the weights were published."""
    library, short_name = _split(name)
    if library == "timm":
        config = _timm_config(short_name)
        mode, fraction, interpolation = config["crop_mode"], config["crop_pct"], config["interpolation"]
    else:
        preset = _torchvision_weights(short_name).transforms()
        mode, fraction, interpolation = (
            "center",
            preset.crop_size[0] / preset.resize_size[0],
            preset.interpolation.value,
        )
    if mode != "center" and (mode, fraction) != ("squash", 1.0):
        raise SettingError(f"{name} crops in timm's {mode!r} mode, which onnxferry lacks: use `export()` from Python.")
    return replace(
        whole_frame_preprocessing(name),
        resize="crop" if mode == "center" else "stretch",
        interpolation=interpolation,
        crop_fraction=min(1.0, fraction),
    )


def native_class_count(name: str) -> int:
    library, short_name = _split(name)
    if library == "timm":
        return int(_timm_config(short_name)["num_classes"])
    return len(_torchvision_weights(short_name).meta["categories"])


def native_labels(name: str) -> tuple[str, ...]:
    library, short_name = _split(name)
    if library == "torchvision":
        return made_distinct(_torchvision_weights(short_name).meta["categories"])
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(_timm_config(short_name))
    if subset is None:
        raise SettingError(f"timm has no class names for {name}; give them with --labels.")
    info = ImageNetInfo(subset)
    return made_distinct([info.index_to_description(index) for index in range(info.num_classes())])


def _replace_head(module: nn.Module, classes: int) -> None:
    name, old = head_of(module)
    new = nn.Linear(old.in_features, classes) if isinstance(old, nn.Linear) else nn.Conv2d(old.in_channels, classes, 1)
    module.set_submodule(name, new)


def _split(name: str) -> tuple[str, str]:
    """Check the name against the library's own list, which keeps out `hf-hub:` and `local-dir:` sources."""
    library, _, short_name = name.partition("/")
    if library == "timm":
        import timm

        known = [*timm.list_models(), *timm.list_pretrained()]
    else:
        import torchvision

        known = torchvision.models.list_models(torchvision.models)
    if (short_name if library == "timm" else short_name.partition(".")[0]) not in known:
        close = get_close_matches(short_name, known, 3)
        raise SettingError(
            f"{library} has no model {short_name!r}" + (f"; is it {' or '.join(close)}?" if close else ".")
        )
    return library, short_name


def _timm_config(short_name: str) -> dict[str, Any]:
    import timm

    return vars(timm.get_pretrained_cfg(short_name))


def _torchvision_weights(short_name: str) -> Any:
    import torchvision

    architecture, _, tag = short_name.partition(".")
    choices = torchvision.models.get_model_weights(architecture).__members__
    if (tag.upper() or "DEFAULT") not in choices:
        raise SettingError(f"torchvision's {architecture} has no weights {tag!r}; choose from {', '.join(choices)}.")
    return choices[tag.upper() or "DEFAULT"]


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except OnnxFerryError:
        raise
    except Exception as error:  # Each library and its HTTP client has errors of its own.
        raise DownloadError(
            f"Cannot get {name}: {first_line(error)}. Without a network, give its weights with --weights FILE, "
            "or train --model compact."
        ) from error
