"""The 37 concepts of Table 6, the values that each stands for, and the ten labels of appendix B.1."""

from collections.abc import Mapping

Bin = tuple[float, float] | str  # a range of a continuous value, or one discrete value

PAINT = ("colour", "saturation", "brightness")
SURFACE = (*PAINT, "texture")  # these go on the object or on the background, the rest on the object only
TRANSFORMATIONS = (*SURFACE, "thickness", "scale", "translation", "rotation", "flip")

_HUES = (
    "red", "orange", "yellow", "chartreuse", "green", "spring", "cyan", "azure", "blue", "violet", "magenta", "rose",
)  # fmt: skip

# Gaps between the bins keep neighbouring concepts apart, and apart from an untransformed object.
BINS: Mapping[str, Mapping[str, Bin]] = {
    "colour": {name: (30.0 * i - 6, 30.0 * i + 6) for i, name in enumerate(_HUES)},
    "saturation": {
        "minor saturation": (0.28, 0.4),
        "moderate saturation": (0.55, 0.68),
        "significant saturation": (0.88, 1.0),
    },
    "brightness": {
        "minor brightness": (0.32, 0.42),
        "moderate brightness": (0.58, 0.68),
        "significant brightness": (0.88, 1.0),
    },
    "texture": {"wood texture": "wood", "tiles texture": "tiles", "stone texture": "stone"},
    "thickness": {
        "minor thickness": (0.04, 0.06),
        "moderate thickness": (0.1, 0.12),
        "significant thickness": (0.17, 0.2),
    },
    "scale": {"small size": (0.38, 0.48), "medium size": (0.64, 0.74)},
    "translation": {
        "minor translation to left": (-0.1, -0.07),
        "minor translation to right": (0.07, 0.1),
        "moderate translation to right": (0.14, 0.17),
        "significant translation to right": (0.22, 0.28),
    },
    "rotation": {
        "first quadrant rotation": (25.0, 70.0),
        "second quadrant rotation": (110.0, 160.0),
        "third quadrant rotation": (200.0, 250.0),
        "fourth quadrant rotation": (290.0, 335.0),
    },
    "flip": {"horizontal flip": "horizontal", "vertical flip": "vertical", "both horizontal and vertical flip": "both"},
}

LABELS: Mapping[str, tuple[str, ...]] = {
    "translation left": ("minor translation to left",),
    "different position": (*BINS["flip"], *BINS["rotation"]),
    "rotated": (*BINS["rotation"],),
    "lower scale": ("small size",),
    "texture": (*BINS["texture"],),
    "rgb": ("red", "green", "blue"),
    "bright": ("moderate brightness", "significant brightness"),
    "low saturation": ("minor saturation",),
    "thick": ("moderate thickness", "significant thickness"),
    "off-center": (*BINS["translation"],),
}

# The share of images with each transformation, which its concepts divide evenly.
BALANCED_SHARES: Mapping[str, float] = {
    **dict.fromkeys(PAINT, 0.55),
    **{"texture": 0.5, "thickness": 1.0, "scale": 0.62, "translation": 0.58, "rotation": 0.36, "flip": 0.24},
}

# The share of training images with each concept in Table 6.
PAPER_SHARES: Mapping[str, float] = {
    **dict.fromkeys(BINS["colour"], 0.0347),
    **dict.fromkeys((*BINS["saturation"], *BINS["brightness"], *BINS["texture"]), 0.1385),
    **dict.fromkeys(BINS["rotation"], 0.104),
    **dict(zip(BINS["thickness"], (0.246, 0.753, 0.0006), strict=True)),
    **dict(zip(BINS["scale"], (0.414, 0.284), strict=True)),
    **dict(zip(BINS["translation"], (0.621, 0.004, 0.0002, 0.00003), strict=True)),
    **dict(zip(BINS["flip"], (0.084, 0.065, 0.014), strict=True)),
}
