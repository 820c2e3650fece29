"""Where to draw a reason that says how something is, but not what: "small size", "dark red"."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate, max_pool2d, normalize

from modeling_chili.colours import COLOURS, colour_shares
from modeling_chili.finding import Finder
from modeling_chili.modeling_bottleneck import ChiliClassifier
from modeling_chili.refinement import EncodedImages, encode_images
from modeling_chili.wording import Reading, Wording, read

# Model-written: nouns for how a thing is or lies, and for how any surface looks, the background too.
_OF_THINGS = (
    "size|scale|length|width|height|depth|thickness|thinness|weight|build|shape|form|symmetry|curvature|age|ripeness"
    "|condition|pose|posture|position|orientation|angle|tilt|slant|rotation|flip|shift|offset|translation"
)
_OF_SURFACES = "brightness|darkness|luminosity|saturation|contrast|sharpness|opacity|gloss"
_QUALITY = re.compile(
    rf"(?:(?!\b(?:of|in|on|with|at|to|from) ).)*\b(?:{_OF_THINGS}|(?P<surface>{_OF_SURFACES}))(?: (?:to|towards?) .+)?",
    re.IGNORECASE,
)
_SIDE, _LEAST = 112, 0.05
_KEPT = 0.85  # of a quality's probability: if that much stays without the figure, it is the background's


def is_quality(text: str) -> bool:
    return bool(_QUALITY.fullmatch(text))


def bare_colours(text: str) -> list[str]:
    """The basic colours of a concept that names nothing else."""
    claims = read(f"{text} thing").shown
    words = claims[0].descriptions if claims and claims[0].thing == "thing" else ()
    return [word for word in words if word in COLOURS]


@dataclass
class Qualities:
    """For one photo. The words of such a concept draw a map to any plain background."""

    model: ChiliClassifier
    finder: Finder
    encoded: EncodedImages

    def _subject(self, reading: Reading) -> str:
        """The text that is drawn; none where it was taught."""
        return "" if not reading.shown or self.finder._columns([reading.shown[0].thing]) else reading.shown[0].text

    def borne(self, wording: Wording) -> Wording:
        """With each quality's words moved towards the photo's main thing: a blend of the everyday ones it may hold."""
        texts = list(filter(is_quality, map(self._subject, wording.readings)))
        if not texts or (everyday := self.finder.everyday) is None:
            return wording
        things = everyday.words[everyday.stuff :]
        [bearer] = normalize(self.finder._chances(self.encoded, things) ** 2 @ things, dim=-1)
        moved = {text: normalize(wording.embeddings[text] + 2 * bearer, dim=0) for text in texts}
        return replace(wording, embeddings=wording.embeddings | moved)

    @cached_property
    def _rgb(self) -> torch.Tensor:
        assert self.encoded.rgb is not None
        return self.encoded.rgb.float().cpu()

    @cached_property
    def _figure(self) -> torch.Tensor:
        """How far each pixel's colour is from those along the photo's border, from 0 to 1."""
        pixels = adaptive_avg_pool2d(self._rgb[0], _SIDE).permute(1, 2, 0)
        border = torch.cat([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
        apart = torch.cdist(pixels.flatten(0, 1), border).topk(8, largest=False).values.mean(1)
        return (2 * apart / apart.max().clamp(min=0.02)).clamp(max=1).view(_SIDE, _SIDE)

    @cached_property
    def _ground(self) -> torch.Tensor:
        return (max_pool2d(self._figure[None], 7, 1, 3)[0] <= 0.5).float()

    @cached_property
    def _of_the_ground(self) -> torch.Tensor:
        """Which concepts are still found once the figure is painted over."""
        ground = interpolate(self._ground[None, None], self._rgb.shape[2:])
        paint = (self._rgb * ground).sum((2, 3), keepdim=True) / ground.sum().clamp(min=1)
        mean, std = (torch.tensor(self.model.backbone.image_settings[name])[:, None, None] for name in ("mean", "std"))
        emptied = encode_images(self.model.backbone, (paint.lerp(self._rgb, ground) - mean) / std)
        return self.model._detected(emptied)[0] >= _KEPT * self.model._detected(self.encoded)[0]

    def on_pixels(self, column: int, reading: Reading, heat: torch.Tensor) -> torch.Tensor:
        """A square map kept to the pixels that have its colour, or that bear its quality. Its peak stays as high."""
        text = self._subject(reading)
        if colours := bare_colours(text):
            shares = colour_shares(self._rgb, _SIDE)[0, :, [COLOURS.index(colour) for colour in colours]]
            # Captions may use a name beyond our ranges, as "pink" for pure magenta.
            fitting = shares.amax(1).view(_SIDE, _SIDE) if shares.max() >= 0.5 else self._figure
        elif not (quality := _QUALITY.fullmatch(text)):
            return heat
        elif quality["surface"] and self._of_the_ground[column]:
            return self._ground * heat.max().cpu()
        else:
            fitting = self._figure
        heat = interpolate(heat.cpu()[None, None], _SIDE, mode="bilinear", antialias=True)[0, 0]
        kept = (heat + heat.max() / 2) * (fitting + _LEAST)
        return kept * heat.max() / kept.max().clamp(min=1e-12)
