"""The background vocabulary: model-written everyday words, against which a concept wins its pixels."""

import torch
from torch import nn
from torch.nn.functional import normalize

from modeling_common.patch_grids import deviation, standardised

STUFF = (
    "wall", "floor", "ceiling", "sky", "cloud", "grass", "bush", "leaves", "branch", "tree", "forest", "road",
    "pavement", "sand", "snow", "ice", "water", "sea", "river", "waves", "mountain", "hill", "rock", "gravel", "dirt",
    "mud", "field", "hay", "fence", "railing", "net", "building", "house", "roof", "bridge", "stairs", "window", "door",
    "curtain", "carpet", "tiles", "bricks", "concrete", "wood", "metal", "glass", "plastic", "paper", "cardboard",
    "fabric", "shadow", "light", "darkness", "smoke", "blur", "background", "texture", "room", "rails", "platform",
    "sports ground", "shelf", "cabinet", "counter",
)  # fmt: skip
THINGS = (
    "man", "woman", "child", "baby", "crowd", "face", "hair", "hand", "arm", "leg", "foot",
    "shirt", "jacket", "dress", "trousers", "shoe", "hat", "helmet", "glasses", "glove", "scarf", "bag", "jewellery",
    "dog", "cat", "horse", "cow", "pig", "goat", "deer", "lion", "monkey", "rabbit", "squirrel", "fox", "camel", "seal",
    "bird", "duck", "hen", "fish", "frog", "snake", "turtle", "insect", "butterfly", "spider", "shell",
    "flower", "plant", "cactus", "mushroom", "log",
    "car", "van", "lorry", "tram", "tractor", "bike", "scooter", "ship", "canoe", "aircraft", "helicopter", "cart",
    "wheel", "engine", "crane", "tent", "tower", "statue", "fountain", "pole", "street lamp", "sign", "flag", "poster",
    "bin", "barrel", "pipe", "cable", "rope", "ladder", "gate", "pillar", "balloon",
    "table", "desk", "seat", "stool", "sofa", "mattress", "pillow", "blanket", "towel", "wardrobe", "lamp", "mirror",
    "painting", "candle", "fireplace", "radiator", "fan", "bathtub", "shower", "tap", "stove", "washing machine",
    "kettle", "pan", "pot", "plate", "tray", "mug", "jar", "can", "jug", "cutlery", "napkin", "basket", "box", "bucket",
    "bread", "pastry", "biscuit", "cheese", "egg", "meat", "sausage", "rice", "noodles", "soup", "salad", "fries",
    "fruit", "berries", "lemon", "vegetables", "tomato", "potato", "chocolate", "ice cream", "sauce", "coffee", "drink",
    "screen", "computer", "telephone", "camera", "loudspeaker", "headphones", "printer", "watch", "machine",
    "newspaper", "notebook", "pen", "map", "text", "logo", "coin", "key",
    "toy", "doll", "ball", "stick", "board", "guitar", "piano", "drum", "hammer", "brush", "tool", "weapon", "soap",
)  # fmt: skip
BLANK_PROMPT = "a photo."
_TEMPERATURE, _SYNONYMS_FROM = 60, 0.5


class BackgroundVocabulary(nn.Module):
    """The embeddings of `STUFF`, which has no shape of its own, of `THINGS` and of `BLANK_PROMPT`."""

    def __init__(self, stuff: torch.Tensor, things: torch.Tensor, blank: torch.Tensor) -> None:
        super().__init__()
        self.stuff, self.things, self.blank = nn.Buffer(stuff), nn.Buffer(things), nn.Buffer(blank)

    @property
    def words(self) -> torch.Tensor:
        return torch.cat([self.stuff, self.things])

    def levels(self, patches: torch.Tensor, neutral: torch.Tensor) -> torch.Tensor:
        """The mean and the deviation of the words' matches with unit patches, (images, 2, patches)."""
        matches = patches @ (self.words - neutral).T
        mean = matches.mean(-1, keepdim=True)
        return torch.cat([mean, deviation(matches - mean)], -1).mT

    def competition(self, patches: torch.Tensor, concepts: torch.Tensor, neutral: torch.Tensor) -> list[torch.Tensor]:
        """How each concept fares against the words at each of one photo's unit patches: cues (concepts, patches)."""
        texts, words = concepts - neutral, self.words - neutral
        own, others = _TEMPERATURE * texts @ patches.T, _TEMPERATURE * words @ patches.T
        shares = others.softmax(0)
        similarity = normalize(texts, dim=-1) @ normalize(words, dim=-1).T
        unrelated_share = (similarity < _SYNONYMS_FROM).float() @ shares
        margin = own - others.logsumexp(0) - (unrelated_share + 1e-12).log()
        relatedness = similarity @ shares

        centre = self.words.mean(0)
        nearest = 20 * normalize(concepts - centre, dim=-1) @ normalize(self.words - centre, dim=-1).T
        concept_is_stuff = nearest.softmax(1)[:, : len(self.stuff)].sum(1, keepdim=True)
        patch_is_stuff = shares[: len(self.stuff)].sum(0)
        same_sort = concept_is_stuff * patch_is_stuff + (1 - concept_is_stuff) * (1 - patch_is_stuff)
        levels = [own, margin, relatedness]
        below_peak = [level - level.amax(1, keepdim=True) for level in levels]
        return [*levels, *below_peak, standardised(own), same_sort]
