"""`logits` with default settings against the fastest peer. It saves each whole comparison as JSON."""

import json

from figures.workbench import Workbench, print_header, print_row, with_range
from onnxferry.system.timing import readable
from onnxferry_bench import Result, compare

BATCH_SIZES = {
    **dict.fromkeys(("fashion-cnn", "fashion-cnn-fast", "lenet"), (1, 256, 10_000)),
    **dict.fromkeys(("compact", "vgg", "strided", "residual"), (1, 256)),
    **dict.fromkeys(("resnet18", "mobilenetv3", "dinov2", "vit-tiny"), (1, 16)),
    **dict.fromkeys(("resnet50", "efficientnet", "mobilenetv4", "mobilenetv3-small"), (1, 16)),
}


def report(bench: Workbench) -> None:
    print_header("Model", "Batch", "Ours", "Over PyTorch", "Over the stock export", "Best peer", "Over that", "Note")
    for name in bench.rows(BATCH_SIZES):
        subject = bench.subject(name)
        found = compare(
            subject.module, subject.model, subject.data, provider="cpu", batch_sizes=BATCH_SIZES[name], peers=True
        )
        (bench.work / name / "comparison.json").write_text(json.dumps(found.to_dict()))
        if found.timing_failure:
            print_row(name, found.timing_failure)
            continue
        by_name = {result.name: result for result in found.results if result.device == "cpu"}
        ours, pytorch = next(result for result in found.results if result.default), found.results[0]
        for batch in found.batch_sizes:
            peer, fastest = found.fastest_peer(batch), found.fastest_peer(batch, also_less_accurate=True)
            assert peer is not None
            assert fastest is not None
            notes = [f"{ours.precision}: {ours.accuracy:.2%} against {pytorch.accuracy:.2%}"] * (batch == 1)
            if fastest is not peer:
                notes.append(f"{ours.speed_over(fastest, batch)[0]:.2f}x {fastest.name}, at {fastest.accuracy:.2%}")
            plain = (f"{ours.speed_over(each, batch)[0]:.1f}x" for each in (pytorch, by_name["ONNX Runtime, stock"]))
            lead = with_range(*ours.speed_over(peer, batch))
            print_row(name, f"{batch:,}", _speed(ours, batch), *plain, peer.name, lead, "; ".join(notes))
        print(*(f"Left out {reason}\n" for reason in found.left_out if "not " not in reason), end="")


def _speed(result: Result, batch: int) -> str:
    timing = result.timing(batch)
    return readable(timing.p50) if batch == 1 else f"{timing.images_per_second:,.0f}/s"
