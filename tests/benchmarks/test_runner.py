import argparse
import json
import re
import subprocess
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from benchmarks import __main__ as runner
from benchmarks import common, judging, manual
from benchmarks.common import RESULTS, work_folder
from conceptlens import load_chili
from conceptlens.celf.lists import listed_vocabulary

FIGURES = re.compile(r"(?:\| -?\d[\d,]*\.\d+\b.*?){2}")  # two in one row; one may be a setting


def test_steps_are_kept_apart_by_backbone_and_data(siglip, clip, coco, tmp_path):
    first = work_folder(tmp_path, siglip, coco)
    assert first == work_folder(tmp_path, siglip, coco) != work_folder(tmp_path, clip, coco)
    (coco / "val2017" / "0.png").unlink()
    assert work_folder(tmp_path, siglip, coco) != first


def test_the_manuals_tables_are_those_of_the_stored_results():
    results, names = manual.read_results(RESULTS), []
    for page in manual.PAGES:
        text = page.read_text(encoding="utf-8")
        assert text == manual.current_text(page, results), "run: python -m benchmarks --tables-only"
        names += [name for _, name in manual.MARKED.findall(text)]
    assert sorted(names) == sorted(manual.tables(results))


def test_no_table_of_figures_is_written_by_hand():
    for page in [*manual.PAGES, *manual.PAGES[0].parent.glob("*.md")]:
        text = page.read_text(encoding="utf-8")
        assert not FIGURES.findall(manual.MARKED.sub("", text) if page in manual.PAGES else text), page.name


def test_a_changed_result_changes_its_table():
    results = manual.read_results(RESULTS)
    results["localization"]["methods"]["legrad"]["miou"] = 0.1234
    assert re.search(r"\| LeGrad \| [^|]+ \| 12.3 \(", manual.current_text(manual.PAGES[0], results))


def noisy_answers(images):
    rng = np.random.default_rng(0)
    truth = rng.random((images, 2)) < [0.3, 0.5]
    return truth, truth + rng.normal(size=truth.shape), np.full(2, 0.5)


@pytest.mark.parametrize("figure", ["f1", "auc"])
def test_an_interval_holds_its_figure_and_halves_with_four_times_the_images(figure):
    few, many = (judging.judged(["red", "blue"], *noisy_answers(images)) for images in (300, 1200))
    assert np.mean(many["intervals"][figure]) == pytest.approx(many[figure], abs=0.3)
    assert np.ptp(few["intervals"][figure]) / np.ptp(many["intervals"][figure]) == pytest.approx(2, abs=0.3)


def test_a_concept_without_an_entry_is_at_chance_in_the_intervals_too(monkeypatch):
    truth, scores, thresholds = noisy_answers(1200)
    known = [[name for name, has in zip(["blue", "red"], row, strict=True) if has] for row in truth]
    vocabulary = listed_vocabulary(["red"])
    monkeypatch.setattr(type(vocabulary), "assign", lambda self, names: [(None, True), ("red", True)])
    found = judging.judged_by_entries(vocabulary, known, scores[:, 1:] + truth[:, :1], thresholds[1:])
    assert found["true_concepts_with_own_entry"] == 1
    for figure, ends in found["intervals"].items():
        assert np.mean(ends) == pytest.approx(found[figure], abs=0.3)


def test_float32_does_not_pass_for_the_fast_precision(siglip):
    assert common.fast_precision(load_chili(siglip, dtype="bfloat16")) == "torch.bfloat16"
    with pytest.raises(SystemExit, match="stays in float32"):
        common.fast_precision(load_chili(siglip))


def test_a_result_says_where_it_comes_from(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "RESULTS", tmp_path / "new")
    common.save_result("some", {"backbone": "me/clip", "auc": 1})
    saved = json.loads((tmp_path / "new" / "some.json").read_bytes())
    assert (saved["backbone"], saved["auc"], saved["measured_on"]["seed"]) == ("me/clip", 1, 0)
    assert common.processor_kind() in saved["measured_on"]["processor"]
    if (Path(__file__).parents[2] / ".git").exists():
        assert re.fullmatch(r"[0-9a-f]{7,}\+?", saved["measured_on"]["commit"])


@pytest.mark.parametrize("job", runner.JOBS)
def test_each_job_takes_its_arguments(job, monkeypatch):
    given = {"backbone": "my/clip", "llm": "my/chat", "llm_url": "http://localhost:8000/v1"}
    options = argparse.Namespace(data=Path("my data"), work=Path("work"), **given)
    _, (module, *words) = runner.command(job, options)
    parse = argparse.ArgumentParser.parse_args

    def parsed(parser):
        raise InterruptedError(vars(parse(parser, words)))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parsed)
    if words:
        with pytest.raises(InterruptedError) as stopped:
            import_module(module).main()
        for name, value in given.items():
            assert (str(stopped.value.args[0].get(name)) == value) == (f"{{{name}}}" in runner.JOBS[job])
    assert callable(import_module(module).main)


def test_a_second_run_redoes_only_what_failed_or_changed(tmp_path, monkeypatch):
    ran, failing, data = [], ["benchmarks.verdicts"], tmp_path / "data"
    data.mkdir()

    def run(words, env):
        ran.append(words[2])
        if words[2] == "benchmarks.localization":
            (out := Path(env[common.RESULTS_VARIABLE])).mkdir(exist_ok=True)
            (out / "localization.json").write_bytes((RESULTS / "localization.json").read_bytes())
        return subprocess.CompletedProcess(words, words[2] in failing)

    monkeypatch.setattr(subprocess, "run", run)
    options = ["verdicts", "localization", "--backbone", "my/clip", "--data", str(data), "--work", str(tmp_path)]
    with pytest.raises(SystemExit, match="2"):  # it would have replaced the manual's figures
        runner.main(options)
    options += ["--out", str(tmp_path / "out")]
    with pytest.raises(SystemExit, match=r"These failed.*: verdicts\."):
        runner.main(options)
    tables = (tmp_path / "out" / "tables.md").read_text(encoding="utf-8")
    assert re.findall("## (.*)", tables) == ["localisation", "localisation_by_size"]
    failing.clear()
    runner.main(options)
    runner.main(options)
    (data / "photo.jpg").touch()
    runner.main(options)
    assert ran == [
        f"benchmarks.{name}" for name in ("verdicts", "localization", "verdicts", "verdicts", "localization")
    ]
