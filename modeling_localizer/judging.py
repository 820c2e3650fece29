"""From the presence head to a verdict with its reason: a sibling may win the region, or the backbone may not know."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import torch

from modeling_localizer.compressed_features import CompressedFeatures
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.evidence import logits_of
from modeling_localizer.presence import PRESENT_FROM, UNSURE_FROM
from modeling_localizer.presence_head import CueInputs, presence_cues
from modeling_localizer.taxonomy import Taxonomy

# A reason is one of these, or else the number of the built-in word that was seen instead.
NO_REASON, MEANINGLESS, UNUSUAL_PHOTO, PARTLY_TAUGHT, TAUGHT = -1, -2, -3, -4, -5
_REMEDY = "Show it examples with: conceptlens review, then teach"
_REASONS = {
    NO_REASON: "",
    MEANINGLESS: f"the backbone does not know this word. Check its spelling. {_REMEDY}",
    UNUSUAL_PHOTO: f"the backbone cannot judge this kind of photo in such words. {_REMEDY}",
    PARTLY_TAUGHT: "the thing was taught, but not what is said of it. Teach the whole name too.",
    TAUGHT: "learnt from examples",
}

# These are in z-scores, and were chosen on the train splits of COCO, the aerial set, blood cells and tiles.
_TOLERATED, _TOLERATED_OF_OTHERS = 0.7, 1.4  # a concept that trails a sibling or another thing so far is 50% at most
_TOLERATED_ECHO = 1.5
_STEEPNESS, _LEAST_LOGIT, _LEAST_IF_OUTSHONE = 4.0, -2.0, -1.0  # of those ceilings, in log odds
_SIBLING_LEADS, _SIBLING_SEEN = 0.25, -1.3  # a sibling is named if it leads the concept, and nearly all other words
_LEADING = (-1.6, -1.3)  # a word with this `lead` names its region about as well as any
_UNUSUAL = (0.7, 0.5)  # a photo with this `everydayness` shows nothing that everyday words are for
_UNSURE_BAND = (UNSURE_FROM + 0.01, PRESENT_FROM - 0.01)


def _ramp(values: torch.Tensor, ends: tuple[float, float]) -> torch.Tensor:
    """From 0 to 1 between the ends, so that rounding cannot make a probability jump."""
    return ((values - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)


def unusualness(features: CompressedFeatures) -> torch.Tensor:
    """(images,): 1 for a photo that shows nothing everyday, and 0 for one that does."""
    return _ramp(features.everydayness, _UNUSUAL)


@dataclass
class Judgement:
    """Each field is (images, texts). The doubts run from 0 to 1, and `doubted` applies them."""

    probability: torch.Tensor
    reason: torch.Tensor
    doubts_presence: torch.Tensor
    doubts_absence: torch.Tensor

    def learnt(self, text: int, probability: torch.Tensor, is_partly: bool) -> None:
        """Put in what was taught. A taught "nose" shows that there is no "broken nose", but not that there is one."""
        self.probability[:, text], self.reason[:, text] = probability, PARTLY_TAUGHT if is_partly else TAUGHT
        self.doubts_presence[:, text], self.doubts_absence[:, text] = float(is_partly), 0

    def of_concepts(self, concepts: ParsedConcepts, probability: torch.Tensor) -> "Judgement":
        """From that of the concepts' `things`. Each has its subject's reason, and the doubts of all its phrases."""
        columns = {thing: column for column, thing in enumerate(concepts.things)}
        first = [columns[parse.phrases[0].thing] for parse in concepts.parses]
        result = Judgement(probability, *(each[:, first] for each in (self.reason, *self._doubts())))
        for at, parse in enumerate(concepts.parses):
            if not parse.subject:
                result.reason[:, at] = result.reason[:, at].clamp(max=NO_REASON)
                result.doubts_presence[:, at] = result.doubts_absence[:, at] = 0
            for place, phrase in list(enumerate(parse.phrases))[bool(parse.subject) :]:
                column, is_negated = columns[phrase.thing], place >= len(parse.affirmed)
                doubts = self._doubts()[::-1] if is_negated else self._doubts()
                for own, other in zip(result._doubts(), doubts, strict=True):
                    own[:, at] = torch.maximum(own[:, at], other[:, column])
                is_doubt = (self.reason[:, column] < NO_REASON) & (self.reason[:, column] != TAUGHT)
                result.reason[:, at] = torch.where(is_doubt, self.reason[:, column], result.reason[:, at])
        return result

    def _doubts(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.doubts_presence, self.doubts_absence

    def doubted(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The probabilities, moved into the range of "unsure" in their order, and the reasons that then hold."""
        low, high = _UNSURE_BAND
        unsure = low + (high - low) * self.probability
        doubt = torch.where(unsure < self.probability, self.doubts_presence, self.doubts_absence)
        probability = self.probability.lerp(unsure, doubt)
        is_present = probability >= PRESENT_FROM
        is_unsure = (probability >= UNSURE_FROM) & ~is_present
        holds = torch.where(self.reason >= 0, ~is_present, is_unsure | (self.reason == TAUGHT))
        return probability, torch.where(holds, self.reason, NO_REASON)


def _margin(inputs: CueInputs) -> torch.Tensor:
    """Over the siblings, in a text's own region, or less where it is only their echo."""
    return torch.minimum(inputs.margin, _TOLERATED_ECHO - _TOLERATED - inputs.echo)


def _seen_instead(inputs: CueInputs, taxonomy: Taxonomy) -> torch.Tensor:
    """The sibling that wins each text's region. One that is merely less absent is not named."""
    features, texts = inputs.features, inputs.texts
    leads, regions = (inputs.sibling_matches - features.levels[:, None]).max(-1)
    in_focus = inputs.focus.gather(-1, regions[..., None])[..., 0] >= inputs.focus.mean(-1)
    beaten = (_margin(inputs) < -_SIBLING_LEADS) & (leads > _SIBLING_SEEN) & in_focus
    reasons = torch.full_like(regions, NO_REASON)
    for text in beaten.any(0).nonzero()[:, 0].tolist():
        siblings, photos = texts.relatives[text].siblings, beaten[:, text].nonzero()[:, 0]
        matches = features.regions[photos, regions[photos, text]] @ inputs.space.derived.coordinates[list(siblings)].T
        names = [taxonomy.plain_name(siblings[best], texts.anchors[text]) for best in matches.argmax(-1).tolist()]
        reasons[photos, text] = reasons.new_tensor(names)
    return reasons


@lru_cache(maxsize=4)
def _things_and_roots(taxonomy: Taxonomy, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    with torch.inference_mode(False):  # a later call may need gradients
        return torch.tensor(taxonomy.of_kinds(("thing",)), device=device), torch.tensor(taxonomy.roots, device=device)


def _outshone(inputs: CueInputs, logits: torch.Tensor, taxonomy: Taxonomy) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits, lowered where a thing of another family names a text's patches far better, and that thing.

    So a teddy bear is no "bear". Things also touch and cover each other, so this makes a text unsure at most.
    """
    is_a_kind = torch.tensor([bool(each.siblings) for each in inputs.texts.relatives], device=logits.device)
    photos, texts = ((logits > _LEAST_IF_OUTSHONE) & is_a_kind).nonzero().T
    reasons = torch.full_like(logits, NO_REASON, dtype=torch.long)
    if not len(photos):
        return logits, reasons
    pooled = (inputs.patch_matches.softmax(-1) @ inputs.features.patches)[photos, texts]
    things, roots = _things_and_roots(taxonomy, logits.device)
    matches = (pooled @ inputs.space.derived.coordinates.T)[:, things]
    is_family = roots[things] == roots[inputs.texts.anchors][texts, None]
    own = (pooled * inputs.texts.coordinates[texts]).sum(-1)
    own = torch.maximum(own, matches.masked_fill(~is_family, -torch.inf).amax(-1))
    best, names = matches.masked_fill(is_family, -torch.inf).max(-1)
    ceilings = (_STEEPNESS * (own - best + _TOLERATED_OF_OTHERS)).clamp(min=_LEAST_IF_OUTSHONE)
    reasons[photos, texts] = torch.where(ceilings < logits[photos, texts], things[names], NO_REASON)
    return logits.index_put((photos, texts), torch.minimum(logits[photos, texts], ceilings)), reasons


def judged(
    inputs: CueInputs, weights: Mapping[str, float], shift: float, taxonomy: Taxonomy, names_siblings: bool
) -> Judgement:
    """Of texts that are each taken as a whole. Naming the siblings takes time, and changes no probability."""
    cues, texts = presence_cues(inputs), inputs.texts
    ceilings = (_STEEPNESS * (_margin(inputs) + _TOLERATED)).clamp(min=_LEAST_LOGIT)
    logits, reason = _outshone(inputs, torch.minimum(logits_of(cues, weights) + shift, ceilings), taxonomy)
    probability = logits.sigmoid()
    if names_siblings:
        sibling = _seen_instead(inputs, taxonomy)
        reason = torch.where(sibling == NO_REASON, reason, sibling)

    trails = 1 - _ramp(cues["lead"], _LEADING)
    unusual = unusualness(inputs.features)[:, None] * ~texts.colour
    unknown_word = texts.meaningless * trails
    # On such a photo a specialist's word fits the subject as a whole, whether it is true or not.
    doubts_absence = torch.maximum(unknown_word, unusual * ~texts.familiar)
    doubts_presence = torch.maximum(doubts_absence, unusual * trails)

    is_doubted = (doubts_absence > 0) | ((doubts_presence > 0) & (probability >= PRESENT_FROM))
    reason = torch.where(is_doubted, torch.where(unknown_word > 0, MEANINGLESS, UNUSUAL_PHOTO), reason)
    return Judgement(probability, reason, doubts_presence, doubts_absence)


def reason_text(reason: int, taxonomy: Taxonomy | None, is_absent: bool) -> str:
    if reason < 0:
        return _REASONS[reason]
    assert taxonomy is not None
    return taxonomy.pointed_at(reason, is_absent)
