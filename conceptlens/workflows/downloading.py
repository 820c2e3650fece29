"""`download`: the models that the defaults need."""

from collections.abc import Callable

from conceptlens.celf.vocabulary.meaning import DEFAULT_ENCODER, NLI_MODEL, opposite_judge, sentence_encoder
from conceptlens.evaluation.gandelsman import IMAGENET_MODEL, imagenet_classes
from conceptlens.messages import ResourceError, logger
from conceptlens.models.classifiers import load_classifier
from conceptlens.workflows.building import SENTENCE_ENCODER
from conceptlens.workflows.demo import CLASSIFIER
from evaluate_metrics.scs import scs
from modeling_common.backbone_loading import DEFAULT_BACKBONE, load_backbone
from modeling_common.offline import reachable_copy
from modeling_common.patch_encoder import DEFAULT_PATCH_ENCODER, load_patch_encoder

# Loading a model fetches just the files that are used, in one format, and proves that they work.
_LOADERS: dict[str, Callable[[str], object]] = {
    DEFAULT_BACKBONE: load_backbone,
    DEFAULT_PATCH_ENCODER: load_patch_encoder,
    **dict.fromkeys((DEFAULT_ENCODER, SENTENCE_ENCODER, scs.MODEL), lambda name: sentence_encoder(name, "cpu")),
    **dict.fromkeys((NLI_MODEL, scs.NLI_MODEL), lambda name: opposite_judge(name, "cpu")),
    CLASSIFIER: lambda name: load_classifier(name, "cpu"),
    IMAGENET_MODEL: lambda name: (reachable_copy(name), imagenet_classes()),
}


def download_models() -> list[str]:
    """Put every default model into Hugging Face's cache, and return their ids. One that fails stops no other.

    >>> conceptlens.download_models()
    """
    failures = {}
    for name, load in _LOADERS.items():
        logger.info("Fetching %s.", name)
        try:
            load(name)
        except (OSError, ValueError) as error:
            failures[name] = error
    if failures:
        first = next(iter(failures.values()))
        raise ResourceError(f"Could not download {', '.join(failures)}. {first}") from first
    return list(_LOADERS)
