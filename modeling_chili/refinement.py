"""The refined maps and the presence verdict. Neither is in the paper, and neither changes its four scores."""

from dataclasses import dataclass, field

import torch
from torch.nn.functional import layer_norm, normalize

from modeling_common.backbone import Backbone, ImageTrace, finite

# Their mean embedding is subtracted from every concept, which removes what a patch says of any prompt at all.
NEUTRAL_CONCEPTS = (
    "wall", "floor", "ceiling", "sky", "cloud", "grass", "bush", "leaves", "branch", "road", "pavement", "sand", "snow",
    "water", "mountain", "rock", "dirt", "field", "fence", "building", "curtain", "carpet", "wood", "metal", "paper",
    "fabric", "shadow", "light", "blur", "background", "texture", "room",
)  # fmt: skip
_CUE_WEIGHTS = {"evidence": 2, "spread": 2.5, "likeness": 3, "regions": 1, "plainness": -0.2, "peak": -0.5, "bias": -3}
_PRESENCE_WEIGHTS = {"best_region": 3.0, "best_patches": 4.0, "bias": -7.0}
_TUNED_GRID = 14  # distances are in patches of this grid, and are scaled for others
_TINY = 1e-12


@dataclass(frozen=True)
class Refinement:
    """What calibration fits beside the head weights. The defaults were chosen for SigLIP B/16 on COCO's train split."""

    neutral: list[float] | None = None
    cue_weights: dict[str, float] = field(default_factory=_CUE_WEIGHTS.copy)
    mask_share: float = 0.35  # of the heatmap's peak
    presence_weights: dict[str, float] = field(default_factory=_PRESENCE_WEIGHTS.copy)
    # The fitted probability that is reported as a half. The fit holds where one concept in twenty is there, and
    # users ask for likelier ones.
    present_from: float = 0.2


@dataclass
class EncodedImages:
    """The image side of every method, computed once for any number of concept lists."""

    trace: ImageTrace
    patches: torch.Tensor  # (images, patches, dim): each patch in the text's space
    regions: torch.Tensor  # (images, patches, dim): the unit embedding of each patch's surroundings
    likeness: torch.Tensor  # (images, patches, patches): how alike two patches look; 0 for a patch and itself
    plainness: torch.Tensor  # (images, patches): how much a patch looks like all the others
    rgb: torch.Tensor | None = None  # (images, 3, size, size): the pixels, from 0 to 1
    # A guide's features, (images, patches, dim), by its fingerprint and the purpose. They are added on first use.
    guided: dict[tuple[str, str], torch.Tensor] = field(default_factory=dict, repr=False)

    def __getitem__(self, row: int) -> "EncodedImages":
        """A batch of one of the images."""
        trace = ImageTrace(self.trace.embedding[row : row + 1], self.trace.messages[row : row + 1])
        views = {name: getattr(self, name)[row : row + 1] for name in ("patches", "regions", "likeness", "plainness")}
        rgb = None if self.rgb is None else self.rgb[row : row + 1]
        guided = {key: features[row : row + 1] for key, features in self.guided.items()}
        return EncodedImages(trace, **views, rgb=rgb, guided=guided)


def squared_distances(grid: int, device: torch.device) -> torch.Tensor:
    steps = torch.arange(grid, device=device, dtype=torch.float32)
    places = torch.cartesian_prod(steps, steps)
    return (places[:, None] - places).square().sum(-1)


def blur(grid: int, sigma: float, device: torch.device) -> torch.Tensor:
    """A Gaussian filter as a (patches, patches) matrix. Noise is per patch, so it widens slowly with the grid."""
    return without_dust((-squared_distances(grid, device) / (2 * sigma**2 * grid / _TUNED_GRID)).softmax(-1))


def without_dust(weights: torch.Tensor) -> torch.Tensor:
    """Subnormal numbers slow a CPU's matrix product many times over."""
    return weights.masked_fill(weights < _TINY, 0)


def deviation(centred: torch.Tensor) -> torch.Tensor:
    """`std(-1, keepdim=True)` of values whose mean is 0. On a CPU this is ten times as fast."""
    return centred.norm(dim=-1, keepdim=True) / (centred.shape[-1] - 1) ** 0.5


def standardised(maps: torch.Tensor) -> torch.Tensor:
    centred = maps - maps.mean(-1, keepdim=True)
    return centred / (deviation(centred) + _TINY)


def encode_images(backbone: Backbone, pixel_values: torch.Tensor) -> EncodedImages:
    mean, std = (pixel_values.new_tensor(backbone.image_settings[name])[:, None, None] for name in ("mean", "std"))
    trace, views = backbone.trace_patches(pixel_values, blur(backbone.grid, 0.8, backbone.device))
    looks = normalize(layer_norm(views.looks, views.looks.shape[-1:]), dim=-1)
    usual = looks.mean(1, keepdim=True)
    distinct = normalize(looks - usual, dim=-1)
    likeness = distinct @ distinct.mT * (1 - torch.eye(looks.shape[1], device=looks.device))
    plainness = standardised((looks * usual).sum(-1))
    rgb = (pixel_values * std + mean).float()
    return EncodedImages(trace, views.patches, normalize(views.regions, dim=-1), likeness, plainness, rgb)


def where_cues(images: EncodedImages, texts: torch.Tensor) -> dict[str, torch.Tensor]:
    """The cues to where each concept is, each (images, concepts, patches).

    `texts` have the neutral embedding subtracted. No cue depends on the length of a backbone's vectors.
    """
    grid, device = round(images.patches.shape[1] ** 0.5), texts.device
    evidence = texts @ images.patches.mT @ blur(grid, 1.0, device).T
    standard = standardised(evidence)
    low, high = evidence.aminmax(dim=-1, keepdim=True)
    evidence = (evidence - low) / (high - low + _TINY)
    regions = 10 * texts @ images.regions.mT  # cosines are small, and weights are easier to fit on one scale

    # A random walk between near patches that look alike carries evidence over an object, and seldom off it.
    reach = 3 * grid / _TUNED_GRID
    step = without_dust((10 * images.likeness - squared_distances(grid, device) / (2 * reach**2)).softmax(-1)).mT
    return {
        "evidence": evidence,
        "spread": evidence @ step @ step @ step,
        "likeness": without_dust((2 * standard).softmax(-1)) @ images.likeness @ blur(grid, 0.5, device).T,
        "regions": regions @ step @ step,
        "plainness": images.plainness[:, None].expand_as(evidence),
        # A sharp peak means a small object, and a flat map a close-up.
        "peak": standard.amax(-1, keepdim=True).expand_as(evidence),
    }


def whether_cues(regions: torch.Tensor, texts: torch.Tensor, matches: torch.Tensor) -> dict[str, torch.Tensor]:
    """The cues to whether each is there at all, each (images, concepts). `matches` are with the unit patches."""
    best_patches = matches.topk(min(4, round(matches.shape[-1] ** 0.5))).values.mean(-1)
    return {"best_region": 10 * (texts @ regions.mT).amax(-1), "best_patches": 10 * best_patches}


def probability(cues: dict[str, torch.Tensor], weights: dict[str, float], shift: float = 0) -> torch.Tensor:
    """A logistic model of the cues that have a weight."""
    terms = [weights[name] * cue for name, cue in cues.items() if name in weights]
    return finite(torch.stack(terms).sum(0) + weights["bias"] + shift).sigmoid()
