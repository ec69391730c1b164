"""Which candidates are timed and which are kept, on made-up timings."""

import math
import re
from types import SimpleNamespace

import pytest

from onnxferry import Preprocessing
from onnxferry.errors import DownloadError
from onnxferry_bench.budget import screening
from onnxferry_bench.budget.limits import Budget, BudgetError, Cost
from onnxferry_bench.budget.screening import HEADROOM, Screen
from onnxferry_train.models import ModelSpec
from onnxferry_train.students import Family

SIDES = range(64, 289, 32)
MODELS = {"light": (1e-8, 3e6), "heavy": (1e-7, 20e6), "last resort": (1e-9, 5e4)}


def costs(spec):
    per_pixel, size = MODELS[spec.name]
    seconds = per_pixel * (2000 + math.prod(spec.preprocessing.size))
    return [Cost("fp32", 2 * seconds, 4 * int(size)), Cost("int8", seconds, int(size))]


def family(name, sides=SIDES):
    specs = [ModelSpec(name, ("a", "b"), Preprocessing((side, side))) for side in sides]
    return Family(specs, specs[:2])


@pytest.fixture
def screen(monkeypatch):
    screen = Screen(
        [[family("light"), family("heavy")], [family("last resort", [64])]], SimpleNamespace(progress=print)
    )
    screen.timed = []
    monkeypatch.setattr(screening, "starting_module", lambda *arguments: None)
    monkeypatch.setattr(screen, "_measured", lambda spec: screen.timed.append(spec.name) or costs(spec))
    return screen


def found(screen, budget):
    return {each.spec.name: each.spec.preprocessing.size[0] for each in screen.students(budget)}


@pytest.mark.parametrize("seconds", [1e-4, 2e-4, 3.3e-4, 5e-4, 7e-4, 1e-3, 3e-3, 1])
def test_each_family_gives_its_largest_size_that_fits_after_few_timings(screen, seconds):
    expected = {}
    for name in ("light", "heavy"):
        for spec in family(name).specs:
            if costs(spec)[1].seconds <= HEADROOM * seconds:
                expected[name] = spec.preprocessing.size[0]
    assert found(screen, Budget(seconds)) == expected
    assert max(screen.timed.count("light"), screen.timed.count("heavy")) <= 3


def test_a_size_rules_out_a_family_at_once(screen):
    assert (found(screen, Budget(file_bytes=5e6)), screen.timed.count("heavy")) == ({"light": 288}, 1)


def test_the_last_resort_is_only_for_budgets_that_nothing_else_meets(screen):
    assert found(screen, Budget(file_bytes=1e6)) == {"last resort": 64}


def test_a_family_whose_int8_fails_the_gate_goes_on_in_fp32(screen):
    (student,) = screen.students(Budget(6e-4))
    screen.correct(student.spec, costs(student.spec)[0])
    (second,) = screen.students(Budget(6e-4))
    assert (student.cost.precision, second.cost.precision, second.cost.seconds < 6e-4) == ("int8", "fp32", True)


def test_a_hopeless_budget_names_one_that_would_do(screen):
    with pytest.raises(BudgetError) as raised:
        screen.students(Budget(1e-6, 1000))
    assert screen.timed == ["last resort"]
    micro, kilo = map(int, re.search(r"--max-latency (\d+)us --max-size (\d+)kB", str(raised.value)).groups())
    assert (kilo, found(screen, Budget(micro / 1e6, kilo * 1e3))) == (50, {"last resort": 64})


def test_a_family_whose_weights_cannot_be_had_is_passed_over(screen, monkeypatch):
    def starting_module(spec, *others):
        if spec.name in missing:
            raise DownloadError(spec.name)

    missing = {"light"}
    monkeypatch.setattr(screening, "starting_module", starting_module)
    assert found(screen, Budget(1)) == {"heavy": 288}
