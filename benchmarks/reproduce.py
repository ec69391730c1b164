"""Reproduce the figures in docs/performance.md, as Markdown tables. It needs Linux and the peers and serve extras.

    python benchmarks/reproduce.py FLOWERS [SECTION[:ROW,ROW]...]

FLOWERS is a photo folder with `train` and `test` in it. Run nothing else meanwhile.
"""

import argparse
import importlib
import json
from pathlib import Path

from figures.workbench import Workbench
from onnxferry.system.machine import describe_machine

SECTIONS = (
    *("inference", "default_model", "photos", "one_array", "start_up", "commands", "threads", "serving"),
    *("training", "tutorials", "unfamiliar", "memory", "near_copies", "cost_model"),
    *("backbones", "shipping", "students", "npu", "any_model", "gpu", "tags", "label_errors", "frames", "operators"),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("sections", nargs="*", default=SECTIONS, help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument(
        "--data-dir", type=Path, default=Path("runs/data"), help="has, or gets, mnist and fashion-mnist"
    )
    parser.add_argument("--work", type=Path, default=Path("runs/figures"), help="keeps the trained models")
    parser.add_argument("--set", type=Path, action="append", default=[], help="more class folders, for backbones")
    parser.add_argument("--other", type=Path, action="append", default=[], help="pictures of no class, for unfamiliar")
    arguments = parser.parse_args()
    print(json.dumps(describe_machine()))
    for text in arguments.sections:
        section, _, rows = text.partition(":")
        bench = Workbench(
            arguments.flowers,
            arguments.data_dir,
            arguments.work,
            rows.split(",") if rows else [],
            arguments.set,
            arguments.other,
        )
        print(f"\n## {section}\n", flush=True)
        importlib.import_module(f"figures.{section}").report(bench)
