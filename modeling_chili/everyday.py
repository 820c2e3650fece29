"""Model-written lists of everyday words, against which a concept has to win its pixels and its verdict."""

from dataclasses import dataclass

import torch
from torch.nn.functional import normalize

from modeling_chili.refinement import deviation, standardised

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


@dataclass
class Everyday:
    """The embeddings of the words, of which the first `stuff` have no shape of their own, and of `BLANK_PROMPT`."""

    words: torch.Tensor
    blank: torch.Tensor
    neutral: torch.Tensor
    stuff: int

    def levels(self, patches: torch.Tensor) -> torch.Tensor:
        """The mean and the deviation of the words' matches with unit patches, (images, 2, patches)."""
        others = patches @ (self.words - self.neutral).T
        level = others.mean(-1, keepdim=True)
        return torch.cat([level, deviation(others - level)], -1).mT

    def whether(self, levels: torch.Tensor, concepts: torch.Tensor, own: torch.Tensor) -> dict[str, torch.Tensor]:
        """Further cues to presence, each (images, concepts), from the patches' `levels` and their `own` matches."""
        standing = (own - levels[:, :1]).div_(levels[:, 1:])
        # A score says how much likelier a word is than usual, which is little for one that suits most photos.
        usual = self.words @ self.blank
        generality = ((concepts @ self.blank).clamp(*usual.aminmax()) - usual.mean()) / usual.std()
        return {
            "standing": standing.topk(min(4, own.shape[-1])).values.mean(-1),
            "sharpness": standardised(own).amax(-1),
            "generality": generality.expand(len(own), -1),
        }

    def where(self, patches: torch.Tensor, concepts: torch.Tensor) -> list[torch.Tensor]:
        """How each concept fares against the words at each of one photo's unit patches: cues (concepts, patches)."""
        texts, words = concepts - self.neutral, self.words - self.neutral
        own, others = _TEMPERATURE * texts @ patches.T, _TEMPERATURE * words @ patches.T
        shares, likeness = others.softmax(0), normalize(texts, dim=-1) @ normalize(words, dim=-1).T
        margin = own - others.logsumexp(0) - ((likeness < _SYNONYMS_FROM).float() @ shares + 1e-12).log()
        kinship = likeness @ shares

        centre = self.words.mean(0)
        nearest = 20 * normalize(concepts - centre, dim=-1) @ normalize(self.words - centre, dim=-1).T
        shapeless, there = nearest.softmax(1)[:, : self.stuff].sum(1, keepdim=True), shares[: self.stuff].sum(0)
        same_sort = shapeless * there + (1 - shapeless) * (1 - there)
        levels = [own, margin, kinship]
        return [*levels, *(level - level.amax(1, keepdim=True) for level in levels), standardised(own), same_sort]
