"""Make the model that `onnxferry providers` tries when it is given none. Needs the quark extra."""

import tempfile

from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry_export import export
from onnxferry_train import TrainingOptions, train


def main() -> None:
    with tempfile.TemporaryDirectory() as run:
        trained = train("fashion-sample", run, TrainingOptions(recipe="fast"))
    spec = trained.spec
    export(
        trained.module,
        SELF_TEST_FOLDER,
        labels=spec.labels,
        preprocessing=spec.preprocessing,
        data="fashion-sample",
        target="ryzen-ai",
    )


if __name__ == "__main__":
    main()
