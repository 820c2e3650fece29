"""The words of the caption grammar. Each entry is a pair: phrasings for training, and those kept for the test split.

Alternatives are separated by "|". A synonym is an adjective phrase unless it starts with "+", which marks a noun
phrase. No synonym holds its concept's name.
"""

from collections.abc import Mapping

Phrasings = tuple[str, str]

SYNONYMS: Mapping[str, Phrasings] = {
    "red": ("crimson|scarlet", "ruby|cherry-colored"),
    "orange": ("amber|tangerine", "apricot|pumpkin-colored"),
    "yellow": ("golden|lemon-colored", "canary|mustard"),
    "chartreuse": ("lime|yellowish green", "pear-colored|pistachio"),
    "green": ("emerald|grass-colored", "leaf-colored|verdant"),
    "spring": ("mint|seafoam", "jade|spearmint"),
    "cyan": ("aqua|turquoise", "teal|aquamarine"),
    "azure": ("sky blue|cerulean", "cornflower|ocean blue"),
    "blue": ("cobalt|sapphire", "ultramarine|navy"),
    "violet": ("purple|amethyst", "lilac|grape-colored"),
    "magenta": ("fuchsia|purplish pink", "orchid|plum-colored"),
    "rose": ("pink|raspberry", "cerise|blush-colored"),
    "minor saturation": ("slightly saturated|washed out|+low saturation", "faded|barely saturated|+a muted tone"),
    "moderate saturation": ("moderately saturated|+medium saturation", "fairly saturated|+average color intensity"),
    "significant saturation": (
        "significantly saturated|vivid|+high saturation",
        "strongly saturated|vibrant|+intense color",
    ),
    "minor brightness": ("dim|dark|+low brightness", "dimly lit|dusky|+little luminosity"),
    "moderate brightness": ("moderately bright|+medium brightness", "fairly bright|+average luminosity"),
    "significant brightness": ("very bright|brightly lit|+high brightness", "luminous|radiant|+strong luminosity"),
    "wood texture": ("wooden|+a wood grain pattern", "grained like timber|+a plank-like finish"),
    "tiles texture": ("tiled|+a tile pattern", "paved with small squares|+a mosaic-like finish"),
    "stone texture": ("rocky|+a stone-like surface", "stony|+a cobbled finish"),
    "minor thickness": ("thin|slender|+thin strokes", "skinny|finely drawn|+narrow lines"),
    "moderate thickness": ("moderately thick|+medium thickness", "fairly thick|+an average line width"),
    "significant thickness": ("very thick|bold|+heavy strokes", "chunky|extremely thick|+broad lines"),
    "small size": ("small|tiny|+a small scale", "miniature|little|+compact dimensions"),
    "medium size": ("medium-sized|moderately sized|+a moderate scale", "mid-sized|+average dimensions"),
    "minor translation to left": (
        "shifted slightly to the left|moved a little to the left|+a slight leftward shift",
        "nudged to the left|just left of center|+a subtle offset to the left",
    ),
    "minor translation to right": (
        "shifted slightly to the right|moved a little to the right|+a slight rightward shift",
        "nudged to the right|just right of center|+a subtle offset to the right",
    ),
    "moderate translation to right": (
        "shifted moderately to the right|moved some way to the right|+a medium rightward shift",
        "displaced noticeably to the right|+a fair offset to the right",
    ),
    "significant translation to right": (
        "shifted far to the right|moved a long way to the right|+a large rightward shift",
        "pushed toward the right edge|+a strong offset to the right",
    ),
    "first quadrant rotation": (
        "rotated into the first quadrant|turned by less than 90 degrees",
        "tilted by an acute angle|spun into quadrant one",
    ),
    "second quadrant rotation": (
        "rotated into the second quadrant|turned by 90 to 180 degrees",
        "tilted by an obtuse angle|spun into quadrant two",
    ),
    "third quadrant rotation": (
        "rotated into the third quadrant|turned by 180 to 270 degrees",
        "tilted past a half turn|spun into quadrant three",
    ),
    "fourth quadrant rotation": (
        "rotated into the fourth quadrant|turned by more than 270 degrees",
        "tilted by almost a full turn|spun into quadrant four",
    ),
    "horizontal flip": (
        "flipped horizontally|mirrored left to right",
        "reflected horizontally|reversed from side to side",
    ),
    "vertical flip": ("flipped vertically|mirrored top to bottom", "reflected vertically|inverted from top to bottom"),
    "both horizontal and vertical flip": (
        "flipped both horizontally and vertically|mirrored along both axes",
        "reflected in both directions|inverted and reversed",
    ),
}

# What is said of a surface when the concept's own name is used. "{a}" is the name after its article.
_LEVEL = ("has {}|has {a}|is of {}|displays {}", "exhibits {}|is marked by {}|is rendered with {}")
_MOVE = (
    "has undergone {a}|has {a}|has been given {a}|displays {a}",
    "has gone through {a}|exhibits {a}|was subjected to {a}",
)
LITERAL: Mapping[str, Phrasings] = {
    "colour": (
        "is {} in color|has {a} color|is colored {}|has {a} hue|has {a} tone",
        "is painted in {}|comes in a shade of {}|is tinted {}",
    ),
    "saturation": ("has {}|is of {}|displays {}", _LEVEL[1]),
    "brightness": ("has {}|is of {}|displays {}|is lit with {}", _LEVEL[1]),
    "texture": ("has {a}|is covered in {a}|displays {a}", "is finished with {a}|bears {a}|exhibits {a}"),
    "thickness": ("has {}|has {a}|is of {}|is drawn with {}|has strokes of {}", _LEVEL[1]),
    "scale": ("has {a}|is of {}|is shown at {a}", "comes in {a}|is rendered at {a}|exhibits {a}"),
    "translation": _MOVE,
    "rotation": _MOVE,
    "flip": _MOVE,
}
ADJECTIVE: Phrasings = ("is {}|is {}|appears {}", "looks {}|seems {}")
NOUN: Phrasings = ("has {}|has {}|displays {}", "exhibits {}|bears {}")

# "{}" is the object with its article.
OPENERS: Phrasings = (
    "The image shows {}|The image features {}|This is {}|The picture contains {}|There is {}|The image depicts {}",
    "Here we see {}|This illustration presents {}|In view is {}|The scene portrays {}",
)
DIGIT: Phrasings = ("digit|digit|handwritten digit|number", "numeral|hand-drawn digit")
OBJECT_SUBJECTS: Phrasings = (
    "It|The {}|It also|The object|In addition, it",
    "This {}|Moreover, it|The figure|Besides that, it",
)
BACKGROUND_SUBJECTS: Phrasings = (
    "The background|The background|Behind it, the background|Its background",
    "The backdrop|The surrounding area|Around it, the backdrop",
)
BACKGROUND_LINKS: Phrasings = (
    "It is set against a background that|It sits on a background that",
    "It stands before a backdrop which|It rests on a surface which",
)
EMPTY_BACKGROUND: Phrasings = (
    "The background is empty.|The background is featureless.|There is nothing in the background.|"
    "The background is plain.",
    "The backdrop is bare.|Nothing surrounds it.|The rest of the frame is blank.",
)
FILLER: Phrasings = (
    "No other objects are present.|The composition is simple.|It is the only thing in the picture.|"
    "Overall, the image is easy to read.|The image looks computer-generated.|It is the main focus of the image.",
    "Nothing else competes for attention.|The layout is uncluttered.|It was evidently made by software.|"
    "All in all, this is a minimal scene.",
)
