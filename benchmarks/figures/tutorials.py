"""What the two tutorials' recipes give here."""

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry_bench import evaluate
from onnxferry_train import load_checkpoint


def report(bench: Workbench) -> None:
    print_header("Model", "Test accuracy", "The first epochs' losses")
    for name in ("fashion-cnn", "lenet"):
        subject = bench.subject(name)
        accuracy = evaluate(Classifier(subject.model, precision="fp32"), subject.data).accuracy
        losses = (f"{epoch.loss:.3f}" for epoch in load_checkpoint(subject.model.parent).history[:5])
        print_row(name, f"{accuracy:.2%}", ", ".join(losses))
