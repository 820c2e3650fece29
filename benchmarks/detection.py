"""CHILI's Tables 1, 2 and 9: the hallucination probe, and detection AUROC for each part of the score."""

from pathlib import Path

from benchmarks.chili_common import (
    add_model_options,
    calibrated_model,
    chili_parser,
    described,
    parts_template,
    rounded,
    thinned,
)
from benchmarks.common import save_result
from conceptlens import read_data
from conceptlens.encoding import Scorer
from conceptlens.evaluation.annotations import held_out, training_beside
from conceptlens.evaluation.localization import Settings, chili_figures
from conceptlens.evaluation.outputs import OutputReader
from conceptlens.evaluation.triplets import read_triplets


def main() -> None:
    parser = chili_parser(__doc__)
    add_model_options(parser)
    parser.add_argument("--triplets", help="imagenet, monumai or cub for the paper's, or a CSV (default: derived)")
    args = parser.parse_args()

    # Named triplets come with a prompt that suits their own concepts alone.
    experiments = ["hallucination"] if args.triplets else ["detection", "hallucination"]
    settings, everything = (
        Settings(triplets=read_triplets(args.triplets) if args.triplets else None, experiments=experiments),
        read_data(args.data),
    )
    data, model = thinned(held_out(everything, args.split), args.limit), calibrated_model(args)
    template = args.template or parts_template(data) or model.config.prompt_template
    reader = OutputReader(Scorer(model, template=template))
    figures = chili_figures(reader, data, training_beside(everything, data), settings)
    header = {**described(model), "data": data.name, "template": template}
    save_result(f"detection_{Path(everything.name).stem}", {**header, **rounded(figures)})


if __name__ == "__main__":
    main()
