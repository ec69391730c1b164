import re

from support.timings import FAILED, SOUND, TIME_OR_RATIO

from onnxferry_cli.output.benchmarks import show_comparison


def test_the_terminals_headline_agrees_with_its_table(capsys):
    show_comparison(SOUND)
    text = capsys.readouterr().out
    assert re.search(r"PyTorch eager on cpu +1.90 ms", text)
    assert re.search(r"model.int8.onnx on cpu +100.0 µs .* 19x \(10-25\)", text)
    assert "Our default, model.int8.onnx on cpu, is 19x (10-25) as fast" in text


def test_the_terminal_shows_no_time_after_a_failure(capsys):
    show_comparison(FAILED)
    text = capsys.readouterr().out
    assert text.startswith("Timing failed")
    assert re.search(r"model.int8.onnx on cpu +50 kB +90.00%", text)
    assert not re.search(TIME_OR_RATIO, text)
