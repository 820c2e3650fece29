"""How the fitted retriever does on the test split, beside the zero-shot backbone."""

from typing import Any

import torch
from sklearn.metrics import roc_auc_score

from conceptlens.celf.training.examples import Examples
from conceptlens.celf.training.head_inputs import HeadInputs
from conceptlens.data import Sample
from conceptlens.encoding import Encoder
from conceptlens.measures.detection import detection_figures, judgeable, per_concept
from modeling_celf import CelfRetriever
from modeling_common.backbone import Backbone
from modeling_common.backbone_loading import DEFAULT_TEMPLATE


def zero_shot_scores(backbone: Backbone, samples: list[Sample], names: list[str], batch_size: int = 8) -> torch.Tensor:
    """The untuned backbone's cosines, (images, concepts)."""
    encoder = Encoder(backbone, batch_size=batch_size)
    return encoder.embeddings(samples) @ encoder.texts(list(map(DEFAULT_TEMPLATE.format, names))).cpu().T


@torch.no_grad()
def held_out_results(retriever: CelfRetriever, backbone: Backbone, test: Examples, batch_size: int) -> dict[str, Any]:
    """The chief figures also go into the retriever's config, for its card."""
    truth = test.truth()
    if not len(judgeable(truth)):
        return {"test": None}
    names, logits = retriever.config.concepts, HeadInputs(retriever).logits(test, batch_size)
    found = detection_figures(names, truth, logits.numpy(), (logits >= retriever.thresholds.cpu()).numpy())
    cosines = zero_shot_scores(backbone, test.samples, names, batch_size).numpy()
    zero_shot = float(per_concept(roc_auc_score, truth, cosines).mean())
    shown = {
        "test photos": len(test),
        "macro AUC": found["auc"],
        "macro F1": found["f1"],
        "macro AUC, zero-shot": zero_shot,
    }
    retriever.config.results = {name: round(value, 4) for name, value in shown.items()}
    return {"test": found, "zero_shot_auc": zero_shot}
