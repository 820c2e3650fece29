"""Why: the named regions behind the classifier's answer to one photo."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, answer
from conceptlens.app.inputs import Refusal, check_list, opened, read_concepts, read_photo, read_text
from conceptlens.app.limits import MAX_LOCATED
from conceptlens.app.models import AppModels
from conceptlens.app.panels import Panel, examples
from conceptlens.app.photos import EXAMPLES, photo_input
from conceptlens.attribution.attribution import COLUMNS
from conceptlens.attribution.attributor import Attributor
from conceptlens.attribution.pictures import card
from conceptlens.attribution.questioning import Questioner, UnknownClass
from conceptlens.data.class_lists import ClassList
from conceptlens.messages import ConceptlensError, logger
from conceptlens.models.classifiers import ClassifierLike, load_classifier, of_ours


def why(attributor: Attributor, upload: Any, target: Any = None, text: Any = None) -> Answer:
    photo, asked = read_photo(upload), read_text(target).strip()
    names, split = read_concepts(text, MAX_LOCATED) if read_text(text).strip() else ([], [])
    image, asked = opened(photo), asked and check_list([asked], 1)[0]
    try:
        found = attributor(image, asked or None, names)
    except UnknownClass as error:
        raise Refusal(str(error)) from error
    except ConceptlensError as error:
        logger.error("%s", error)
        raise Refusal("The server's classifier could not be explained. Its log gives the cause.") from error
    regions = [dict(zip(COLUMNS, row, strict=True)) for row in found.rows(photo.name)]
    missing = [name for name in names if name not in {region.concept for region in found.regions}]
    data = {"sentence": found.sentence, "regions": regions}
    return answer("why", data, regions, card=card(image, found), missing=missing, split=split)


def add_tab(models: AppModels, named: ClassifierLike | None, offered: Sequence[str]) -> None:
    """It explains the `named` classifier, else the app's own. It may have neither."""
    if named is not None:
        classifier = load_classifier(named, str(models.chili.device))
    elif models.classifier is not None:
        classifier = of_ours(models.classifier)
    else:
        return
    attributor, photos = Attributor(models.scorer, Questioner(classifier, ClassList())), list(offered or EXAMPLES)

    def respond(photo: Any, target: Any, concepts: Any) -> Answer:
        return why(attributor, photo, target, concepts)

    with gr.Tab("Why", id="why"), gr.Row():
        with gr.Column(scale=1, min_width=300):
            photo = photo_input(None)
            target = gr.Textbox(label="Class to explain", info="Leave it empty for the classifier's own answer")
            concepts = gr.Textbox(label="Regions of your own", info=f"Up to {MAX_LOCATED} concepts, or none")
            button = gr.Button("Explain", variant="primary")
            chosen = examples([[path] for path in photos], [photo], elem_id="why-photos")
        with gr.Column(scale=2, min_width=300):
            hint = "Paints over regions of a photo, to see which are behind the classifier's answer. It takes seconds."
            panel = Panel("why", [photo, target, concepts], hint)
    panel.connect(respond, [button.click, target.submit, concepts.submit, chosen], gpu=True)
