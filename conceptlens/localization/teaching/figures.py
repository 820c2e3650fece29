"""How a taught concept does in photos that were held out, in words."""

import torch

from conceptlens.localization.teaching.support_set import SupportExample
from modeling_common.patch_grids import resized
from modeling_localizer.tiling import MASK_FLOOR, MASK_SHARE

UNCHECKED = "not checked, as no mark could be held out"
_RADIUS = 0.1  # of the longer side, as in part pointing
_JUDGED = 56


def place_figures(name: str, support: list[SupportExample], logits: torch.Tensor) -> list[str]:
    """From one concept's held-out logits, (photos, patches)."""
    hits, overlap, union, masks = [], 0.0, 0.0, 0
    for example, heat in zip(support, resized(logits, _JUDGED).sigmoid(), strict=True):
        if heat.isnan().any():
            continue
        if name in example.areas:
            guess, truth = heat > max(MASK_SHARE * float(heat.max()), MASK_FLOOR), example.target(name, _JUDGED) >= 0.5
            overlap, union, masks = overlap + int((guess & truth).sum()), union + int((guess | truth).sum()), masks + 1
        elif name in example.points:
            peak = (torch.tensor(divmod(int(heat.argmax()), _JUDGED)[::-1]) + 0.5) / _JUDGED
            apart = ((torch.tensor(example.points[name]) - peak) * torch.tensor(example.size)).norm(dim=1)
            hits.append(bool(apart.min() <= _RADIUS * max(example.size)))
    figures = [f"found in {sum(hits)} of {len(hits)} held-out photos"] if hits else []
    return figures + ([f"IoU {overlap / max(union, 1):.0%} in {masks} held-out photos"] if masks else [])


def verdict_figures(having: torch.Tensor, lacking: torch.Tensor, outside: torch.Tensor | None = None) -> list[str]:
    """From held-out logits: of photos with the concept, of those without, and of what lies `outside` its marks."""

    def fired(logits: torch.Tensor) -> str:
        return f"{int((logits >= 0).sum())} of {len(logits)}"

    alarms = [f"in {fired(lacking)} without it"] if len(lacking) else []
    alarms += [f"away from its marks in {fired(outside)}"] if outside is not None and len(outside) else []
    if not alarms or not len(having):
        return []
    return [f"called present in {fired(having)} held-out photos that have it", f"false alarms {', and '.join(alarms)}"]
