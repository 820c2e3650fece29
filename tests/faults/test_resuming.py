"""`explain`, `predict` and `extract` when killed, out of room, or spread over processes."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import conceptlens
from conceptlens.storage import journal, locks
from tests import tiny
from tests.faults.harness import KILLED, Child, contents, run, step, together, wait_for
from tests.hub.conftest import new_model

COMMANDS = ("explain", "predict", "extract")
CHUNKS = 4


@dataclass
class Job:
    command: str
    data: Path
    model: object
    out: Path
    options: dict

    def __call__(self):
        """The result, as the caller sees it."""
        if self.command == "explain":
            result = conceptlens.explain(self.data, self.out, model=self.model, batch_size=2, **self.options)
            return result.scores.to_csv(), list(result.skipped)
        if self.command == "predict":
            table = conceptlens.predict(self.data, self.model, self.out / "answers.csv", batch_size=2, **self.options)
            return table.to_csv()
        # An empty vocabulary needs no pretrained model.
        found = conceptlens.extract(self.data, self.out, model=self.model, batch_size=1, min_images=99, **self.options)
        return found.concepts.to_csv(), len(found.vocabulary)


@pytest.fixture(scope="module")
def models(siglip):
    for name in COMMANDS:
        getattr(conceptlens, name)  # imported before the forks
    conceptlens.default_labeller()
    kinds = dict(zip(COMMANDS, ("chili", "celf-retriever", "celf-extractor"), strict=True))
    return {command: new_model(kind, siglip) for command, kind in kinds.items()}


@pytest.fixture
def job_of(models, tmp_path):
    data = tmp_path / "photos"
    data.mkdir()
    for index in range(2 * CHUNKS):
        tiny.noise(seed=index).save(data / f"{index}.png")
        (data / f"{index}.txt").write_text(f"A red bird {index}.\nThe crown {index} has no stripes.")
    (data / "2.png").write_bytes(b"broken")

    def make(command):
        options = {"concepts": "beak,wing"} if command == "explain" else {}
        return Job(command, data, models[command], tmp_path / "out", options)

    return make


def unbroken(job):
    """The outcome and the files of a run that nothing disturbs."""
    job = replace(job, out=job.out.with_name("unbroken"))
    outcome, files = run(job, job.out), contents(job.out)
    assert outcome.status == 0, outcome.value
    shutil.rmtree(job.out)
    return outcome, files


def computed(outcome):
    return sum(each.startswith("os.rename") and each.endswith(".chunk") for each in outcome.steps)


def kill_after(job, chunks):
    renames = [i for i, each in enumerate(unbroken(job)[0].steps) if "rename" in each and each.endswith(".chunk")]
    assert run(job, job.out, kill_at=renames[chunks - 1] + 1).status == KILLED


@pytest.mark.parametrize("command", COMMANDS)
def test_a_killed_run_resumes_and_redoes_only_what_is_missing_or_damaged(job_of, command):
    job = job_of(command)
    expected, files = unbroken(job)
    assert computed(expected) == CHUNKS
    kill_after(job, 3)
    [first] = job.out.glob(".resume-*/*/0.chunk")
    first.write_bytes(first.read_bytes()[:-1])
    resumed = run(job, job.out)
    assert (computed(resumed), resumed.value) == (2, expected.value)
    assert contents(job.out) == files


def test_explain_killed_at_any_stage_keeps_earlier_outputs_whole(job_of):
    job = job_of("explain")
    _, files = unbroken(job)
    earlier = replace(job, options={"concepts": "crown"})
    run(earlier)
    before = contents(job.out)
    steps = run(job, job.out).steps
    points = [("lock", 0), (".chunk", 0), (".chunk", 4), ("/new", 0), ("scores.csv", 0), ("report.html", 0)]
    for point in [*points, ("scores.csv", -1), ("report.html", -1), ("rmtree .partial", 0), ("rmtree .resume", 0)]:
        shutil.rmtree(job.out)
        job.out.mkdir()
        for name, content in before.items():
            (job.out / name).write_bytes(content)
        assert run(job, job.out, kill_at=step(steps, *point)).status == KILLED
        left = contents(job.out, leftovers=False)
        assert all(left[name] in (before[name], files[name]) for name in files), point
        assert left == before or step(steps, *point) > step(steps, "scores.csv", -1)
        assert run(job).status == 0
        # A scratch folder that died unborn is swept only once it is a minute old.
        assert contents(job.out, leftovers=point != ("/new", 0)) == files, point


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_is_named_and_spoils_nothing(job_of, command):
    job = job_of(command)
    run(job)
    before = contents(job.out)
    steps = run(job, job.out).steps
    last_file = max(index for index, each in enumerate(steps) if each.startswith("open"))
    largest = max(map(len, before.values()))
    for fault in ({"full_from": step(steps, ".chunk", 3)}, {"full_from": last_file}, {"file_limit": largest - 1}):
        failed = run(job, job.out, **fault)
        assert failed.status == 1
        assert "There is no room to write" in failed.value
        assert contents(job.out) == before


def test_long_work_survives_a_full_disk(job_of, monkeypatch):
    monkeypatch.setattr(journal, "_WORTH_KEEPING", 0)
    job = job_of("explain")
    expected, files = unbroken(job)
    assert run(job, job.out, full_from=step(expected.steps, "report.html")).status == 1
    assert computed(run(job, job.out)) == 0
    assert contents(job.out) == files


CHANGES = {
    "image": ("explain", 2, lambda job: tiny.noise(seed=99).save(job.data / "0.png")),
    "mended image": ("predict", 2, lambda job: tiny.noise().save(job.data / "2.png")),
    "concepts": ("explain", 4, lambda job: job.options.update(concepts="beak,crown")),
    "method": ("explain", 4, lambda job: job.options.update(method="raw")),
    "weights": ("explain", 4, lambda job: job.model.localizer.head_weights.mul_(0.5)),
    "top": ("predict", 4, lambda job: job.options.update(top=1)),
    "caption": ("extract", 2, lambda job: (job.data / "0.txt").write_text("A crown.\nA bird.")),
    "lexicon": ("extract", 4, lambda job: job.model.lexicon.update(owl="N")),
    "labeller": ("extract", 4, lambda job: job.options.update(labeller=lambda texts: [["bird"] for _ in texts])),
}


@pytest.mark.parametrize("change", CHANGES)
def test_nothing_stale_is_resumed(job_of, change):
    command, redone, apply = CHANGES[change]
    job = job_of(command)
    kill_after(job, 3)
    apply(job)
    assert computed(run(job, job.out)) == redone
    assert contents(job.out) == unbroken(job)[1]


def test_a_photo_that_rises_into_the_report_after_others_changed_gets_its_map(job_of):
    job = replace(job_of("explain"), options={"concepts": "beak"})
    for index in range(30):  # of equal photos, the first are drawn
        tiny.noise().save(job.data / f"{index}.png")
    kill_after(job, 14)
    for photo in sorted(job.data.glob("*.png"))[:6]:
        photo.write_bytes(b"broken")
    assert computed(run(job, job.out)) == 4
    files = unbroken(job)[1]
    assert (job.out / "scores.csv").read_bytes() == files["scores.csv"]
    assert (job.out / "report.html").read_bytes().count(b"<img") == files["report.html"].count(b"<img")


def test_processes_share_the_work_and_match_one(job_of):
    jobs = [replace(job := job_of(command), out=job.out.with_name(command)) for command in COMMANDS]

    def all_three():
        made, put = [], journal.Journal.put
        journal.Journal.put = lambda self, index, chunk: made.append(index) or put(self, index, chunk)
        return [job() for job in jobs], made

    expected = [unbroken(job) for job in jobs]
    for rank, outcome in enumerate(together(all_three, 2)):
        assert outcome.value == [[alone.value for alone, _ in expected], [rank, rank + 2] * 3]
    assert [contents(job.out) for job in jobs] == [files for _, files in expected]


def test_one_failing_process_stops_the_others_with_a_message(job_of):
    job = replace(job_of("predict"), options={"strict": True})
    first, second = together(job, 2)
    assert "Another process of this run stopped" in first.value
    assert "2.png' is empty or not an image" in second.value


def test_a_second_run_into_one_folder_waits_for_the_first(job_of, tmp_path):
    job, held, waiting = job_of("predict"), tmp_path / "held", tmp_path / "waiting"

    def first():
        journal.Journal.join = lambda self: (held.touch(), wait_for(waiting.exists))
        return job()

    def second():
        locks.logger.warning = lambda text, *_: text.startswith("Waiting") and waiting.touch()
        return job()

    one = Child(first)
    wait_for(held.exists)
    two, one = run(second), one.wait()
    assert (one.status, two.status, one.value) == (0, 0, two.value)
    assert contents(job.out) == unbroken(job)[1]
