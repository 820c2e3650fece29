"""Run the benchmarks, and write the manual's tables from their results. Run again, it goes on where it stopped."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import manual
from benchmarks.common import RESULTS, RESULTS_VARIABLE, SUFFIX_VARIABLE, built_cmnist, data_stamp
from conceptlens.storage.keys import code_version, digest

_CELF = "--data {data} --work {work} {backbone}"
_COCO = "--data {data}/coco {backbone}"
_PEOPLE = "--data {data}/person_parts {backbone}"
_CUT = "--data {data}/bar --work {work} {backbone}"
_LLM = "{llm} {llm_url}"
_TRIPLETS = Path(__file__).parent / "data" / "spurious_triplets.csv"
_AVX2 = "ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2"
# A job may open with variables, as in a shell. With --backbone, only those run that take one.
JOBS = {
    "localization": f"localization {_COCO} --work {{work}}",
    "localization_parts": "localization --data {data}/cub --protocol parts --limit 63 --work {work} {backbone}",
    "localization_concepts": f"{SUFFIX_VARIABLE}=_concepts localization {_PEOPLE} --ours-only --work {{work}}",
    "sharp": f"sharp {_COCO}",
    "refinement": f"refinement {_COCO} --work {{work}}",
    "presence": f"presence {_COCO} --work {{work}}",
    "verdicts": f"verdicts {_COCO}",
    "false_presence": "false_presence --data {data} {backbone}",
    "detection_coco": f"detection {_COCO}",
    "detection_cub": "detection --data {data}/cub {backbone}",
    "detection_spurious": "detection --data {spurious} --triplets {triplets} --template {shape} {backbone}",
    "ablations": f"ablations {_COCO} --other {{data}}/cub",
    "teaching": "teaching --data {data} {backbone}",
    "reasons": f"reasons {_CELF}",
    "specialist": f"specialist {_CELF}",
    "bottleneck": "bottleneck --data {data}/cub --work {work} {backbone}",
    "interventions": "interventions --data {work}/spurious-4500 {backbone}",
    "extraction": f"extraction {_CELF} {_LLM}",
    "extraction_photos": f"{SUFFIX_VARIABLE}=_photos extraction {_CELF} {_LLM} --sets coco cub visual_genome",
    "cmnist_tables": "cmnist_tables --work {work}",
    "retrieval": f"retrieval {_CELF}",
    "retrieval_photos": f"retrieval_photos {_CELF}",
    "downstream": f"downstream {_CELF}",
    "auditing": "auditing --data {data} --work {work}/auditing",
    "attribution": "attribution --data {data} --work {work}/auditing",
    "suspects": "suspects --data {data}",
    "suspects_large": "suspects --large 100000",
    "exploring": "exploring --data {data}",
    "fidelity": f"fidelity {_COCO} --cub {{data}}/cub --work {{work}}",
    "fidelity_avx2": f"{_AVX2} fidelity {_COCO} --cub {{data}}/cub --work {{work}}",
    "scs_validation": "scs_validation",
    "scs_validation_dev": "scs_validation --pairs dev",
    "scs_cost": "scs_validation --captions {data}/cub/text",
    "explain_cost": f"explain_cost {_CUT}",
    "explain_cost_avx2": f"{_AVX2} explain_cost {_CUT} --small-only",
    "interfaces": f"interfaces {_CUT}",
    "many_photos": f"many_photos {_CUT}",
    "first_answer": "first_answer {backbone}",
    "fit_cost": "fit_cost --data {data}/cub --work {work} {backbone}",
    "chili_speed": "chili_speed",
    "celf_speed": "celf_speed {backbone}",
    "cmnist_speed": "cmnist_speed",
    "classifier_scale": "classifier_scale",
    "classifier_scale_20000": "classifier_scale --concepts 20000 --photos 600",
    "visual_scale": "visual_scale --data {data}/imagenet --work {work}",
    "scaling": "scaling",
    "shard_memory": "shard_memory",
    "vocabulary_memory": "vocabulary_memory",
}


def command(job: str, args: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """The job's variables, and its module with the arguments."""
    places = {"data": args.data, "work": args.work, "triplets": _TRIPLETS, "shape": "a photo of a {} shape."}
    places["spurious"] = args.work / "spurious"
    for name in ("backbone", "llm", "llm_url"):
        places[name] = (value := getattr(args, name)) and f"--{name.replace('_', '-')}={value}"
    variables = dict(word.split("=") for word in JOBS[job].split() if "=" in word)
    module, *words = filter(None, (word.format(**places) for word in JOBS[job].split()[len(variables) :]))
    return variables, [f"benchmarks.{module}", *words]


def run(job: str, args: argparse.Namespace, inputs: str) -> bool:
    """Whether it has now run to its end on `inputs`, a digest of the code and the data."""
    (variables, words), out = command(job, args), (args.out or RESULTS).resolve()
    done = args.work / "done" / digest(variables, words, out, inputs)
    if done.exists():
        print(f"{job}: unchanged, so kept.", flush=True)
        return True
    print(f"{job}: working...", flush=True)
    if "{spurious}" in JOBS[job]:
        built_cmnist(args.work / "spurious", "spurious", 1200)
    environment = {**os.environ, **variables, RESULTS_VARIABLE: str(out)}
    if subprocess.run([sys.executable, "-m", *words], env=environment).returncode:
        return False
    done.parent.mkdir(parents=True, exist_ok=True)
    done.touch()
    return True


def write_tables(args: argparse.Namespace) -> None:
    if args.out:
        results = manual.read_results(args.out)
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "tables.md").write_text("\n".join(manual.possible_tables(results)), encoding="utf-8")
        return
    for page in manual.PAGES:
        page.write_text(manual.current_text(page, manual.read_results(RESULTS)), encoding="utf-8")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--tables-only", action="store_true", help="run nothing")
    parser.add_argument("--data", type=Path, help="holds coco, cub and the other data sets (default: the slices)")
    parser.add_argument("--backbone", default="", help="another than SigLIP 2 B/16, such as a pretrained CLIP")
    parser.add_argument("--llm", default="", help="a chat model, for the LLM's rows in the tables of extraction")
    parser.add_argument("--llm-url", default="", help="an OpenAI-compatible endpoint that serves it")
    parser.add_argument("--out", type=Path, help="for the results and tables.md, instead of the manual")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for fitted models and steps")
    args = parser.parse_args(argv)
    if (args.backbone or args.data) and not args.out:
        parser.error(
            "The manual's figures are the default backbone's on the slices. Name a folder for others with --out."
        )
    possible = [job for job, line in JOBS.items() if "{backbone}" in line or not args.backbone]
    if unknown := [job for job in args.jobs if job not in possible]:
        parser.error(f"There is no job '{unknown[0]}' for this backbone. Name any of {', '.join(possible)}.")
    args.data = args.data or Path("../shared/data")
    failed = []
    if not args.tables_only:
        inputs = digest(code_version(), code_version("benchmarks"), data_stamp(args.data))
        failed = [job for job in args.jobs or possible if not run(job, args, inputs)]
    write_tables(args)
    if failed:
        raise SystemExit(f"These failed, so their figures are the earlier ones: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
