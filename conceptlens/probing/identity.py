"""All that decides a classifier's answers, as one hash."""

import uuid
from collections.abc import Sequence

from conceptlens.encoding.identity import model_identity
from conceptlens.models.classifiers import Classifier
from conceptlens.storage.keys import code_version, digest, tensors_digest
from conceptlens.storage.processes import Processes
from modeling_common.modeling_base import ConceptModel


def classifier_identity(classifier: Classifier, classes: Sequence[str], processes: Processes) -> str:
    if classifier.model is None:  # nothing tells whether a function is still the same
        weights = processes.gather(uuid.uuid4().hex)[0]
    elif isinstance(classifier.model, ConceptModel):
        weights = model_identity(classifier.model)
    else:
        weights = tensors_digest(classifier.model.state_dict().values())
    return digest(weights, classifier.settings, list(classes), code_version())
