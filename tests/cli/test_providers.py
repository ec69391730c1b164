import json

from support import cli


def test_a_missing_provider_is_an_error_with_its_remedy(model, picture):
    for command in (["predict", model, picture], ["evaluate", model, "fashion-sample"], ["bench", model]):
        result = cli(*command, "--provider", "migraphx:7")
        assert (result.exit_code, result.stdout) == (1, "")
        assert '".[migraphx]"' in result.stderr


def test_providers_needs_no_model():
    report = json.loads(cli("providers", "--json").stdout)
    assert {row["provider"].partition(":")[0] for row in report["candidates"]} >= {"cpu", "cuda", "directml", "npu"}
    assert sum(row["chosen"] for row in report["candidates"]) == 1
    assert all(row["works"] or (row["problem"] and row["remedy"]) for row in report["candidates"])
    assert report["machine"]["cpu"] in cli("providers").stdout
