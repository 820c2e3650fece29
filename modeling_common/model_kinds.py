"""What a card says about each kind of model, and the files that a kind adds to the usual ones."""

from dataclasses import dataclass

_CELF = '"CELF: A Self-Supervised Multimodal Framework for Concept-Based Interpretability"'
_CHILI = '"Enhancing Concept Localization in CLIP-based Concept Bottleneck Models" (CHILI)'
_IMAGE = 'image = Image.new("RGB", (320, 240), "red")  # or a path or a URL\n'
_COARSE_MAPS = "Heatmaps have one value per patch, and often cling to the most salient object whatever the concept."


@dataclass(frozen=True)
class ModelKind:
    """The texts of one kind of model's card, and its further files."""

    title: str
    task: str
    about: str
    call: str  # code that runs once `pipe` exists
    limits: tuple[str, ...]
    credits: tuple[str, ...]
    extra_files: tuple[str, ...] = ()


KINDS = {
    "chili": ModelKind(
        title="CHILI concept localiser",
        task="concept-localization",
        about=(
            "Shows where in an image each concept that you name is, and splits the concept's score into object, "
            "context, register and remainder."
        ),
        call=_IMAGE
        + 'for found in pipe(image, concepts=["beak", "wing"]):\n'
        + '    print(found["concept"], found["verdict"], found["object"], found["heatmap"].shape)',
        limits=(
            '"Object" and "context" compare attention heads that localise well with those that do not. They are not '
            "foreground against background.",
            "A heatmap is drawn for an absent concept too, so it does not prove that the concept is present.",
            "An untaught part's map often covers the whole thing.",
        ),
        credits=(f"The method is that of {_CHILI}.",),
    ),
    "chili-classifier": ModelKind(
        title="Concept bottleneck classifier",
        task="concept-classification",
        about=(
            "Classifies an image from its concept scores alone, and gives each concept's contribution and heatmap. "
            "It also opens with `AutoModelForImageClassification`."
        ),
        call=_IMAGE
        + "answer = pipe(image)\n"
        + 'print(answer["label"], answer["score"])\n'
        + 'for reason in answer["concepts"][:3]:\n'
        + '    print(reason["concept"], reason["contribution"], reason["heatmap"].shape)',
        limits=(
            "It names its likeliest class whatever the image shows; `unfamiliar` marks one unlike its training photos.",
            "A contribution says what the classifier relied on. A concept's score can carry other evidence than its "
            "name suggests, above all where it is marked `weak` or `unchecked`.",
            _COARSE_MAPS,
        ),
        credits=(f"The method is that of {_CHILI}.",),
        extra_files=("preprocessor_config.json",),
    ),
    "celf-extractor": ModelKind(
        title="CELF concept extractor",
        task="concept-extraction",
        about="Finds the visual concepts that a caption names, each with a score and its place in the text.",
        call='for found in pipe("The bird has a red crown and no stripes."):\n'
        + '    print(found["concept"], found["score"], found["spans"])',
        limits=(
            "Captions must be English.",
            "It learnt from pseudo-labels on one set of captions, and may miss concepts in other subjects and styles.",
            "It reads no image, so it cannot tell whether a caption is true.",
        ),
        credits=(
            f"The method is that of {_CELF}.",
            "The lexicon in `language.json` derives from Eric Brill's tagger (MIT licence) and Gimpel et al.'s Twitter "
            "part-of-speech data (CC BY 3.0), as distributed with TextBlob.",
        ),
        extra_files=("language.json",),
    ),
    "celf-retriever": ModelKind(
        title="CELF concept retriever",
        task="concept-retrieval",
        about="Says which concepts of its vocabulary an image shows.",
        call=_IMAGE
        + "for found in pipe(image, top_k=5):\n"
        + '    print(found["concept"], found["score"], found["present"])',
        limits=(
            "It knows only its vocabulary, and its thresholds suit images like those it was fitted on.",
            "Where it learnt from captions, `present` means that a caption would probably mention the concept. "
            "Captions leave much out.",
        ),
        credits=(f"The method is that of {_CELF}.",),
    ),
}
