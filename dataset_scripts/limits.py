"""What each data set's card says it cannot show, by the builder's title."""

# Any other data set with images is taken to hold other people's photos.
GENERATED = ("C-MNIST",)

LIMITS = {
    "C-MNIST": (
        "The images are synthetic, so a result here says little about photos. Digits that could not be aligned with "
        "confidence were left out, and a few source digits can stand behind many rows."
    ),
    "Visual Genome caption-concept pairs": (
        "The captions are joined region descriptions, not natural sentences. The attributes are incomplete and noisy: "
        "a concept that is not listed may still be in the photo."
    ),
    "CUB-200-2011 concepts": (
        "The attribute labels are noisy, and the templated captions repeat them word for word, so they are easier than "
        "human captions. A photo without attribute labels has no caption and no concepts."
    ),
    "CUB-200-2011 with detected concepts": (
        "A detector boxes things that are not there and misses others, so a result here says as much about it as about "
        "the method that is tested. Only the concepts that were asked for can be present."
    ),
    "MonuMAI": "The masks are boxes, so they cover more than their elements. The splits are ours, not the source's.",
    "Part masks": "A part without a mask may still be in the photo. Where the source has no splits, they are ours.",
}
