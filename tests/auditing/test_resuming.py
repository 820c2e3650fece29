import shutil

import pytest

import conceptlens
from tests.auditing.conftest import CONCEPTS
from tests.auditing.test_classifiers import resnet
from tests.faults.harness import KILLED, contents, run, together


@pytest.fixture(params=["search", "explain", "why", "audit"])
def job(request, farm, model, tmp_path, monkeypatch):
    """Without a cache, so that only the journal can spare work."""
    monkeypatch.setenv("CONCEPTLENS_CACHE_GB", "0")
    command, table, out = getattr(conceptlens, request.param, None), farm[1].tail(24), tmp_path / "out"
    if request.param == "search":
        return lambda: command(table, "sea OR duck", out / "found.csv", model=model).to_csv()
    if request.param == "explain":
        return lambda: command(table, out, model=model, method="raw", export="parquet").concepts
    if request.param == "why":
        classifier = resnet(tmp_path / "resnet")
        return lambda: conceptlens.explain(table.tail(4), out, model=model, classifier=classifier).regions.to_csv()
    request.getfixturevalue("seeing")
    options = {"classifier": resnet(tmp_path / "resnet"), "classes": "hen,duck,Hen", "concepts": CONCEPTS}
    return lambda: command(table, out, model=model, **options).leanings.to_csv()


def chunks(outcome):
    return [at for at, step in enumerate(outcome.steps) if step.startswith("os.rename") and step.endswith(".chunk")]


def test_a_killed_run_resumes_and_two_processes_give_what_one_does(job, tmp_path):
    expected, files = run(job, out := tmp_path / "out"), contents(out)
    assert expected.status == 0 and len(chunks(expected)) >= 3
    shutil.rmtree(out)
    assert run(job, out, kill_at=chunks(expected)[-2] + 1).status == KILLED
    resumed = run(job, out)
    assert (len(chunks(resumed)), resumed.value, contents(out)) == (1, expected.value, files)
    shutil.rmtree(out)
    assert [outcome.value for outcome in together(job, 2)] == [expected.value] * 2
    assert contents(out) == files
