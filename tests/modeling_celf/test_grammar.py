"""Captions as their writers meant them."""

import logging
from html import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conceptlens
from conceptlens import default_labeller
from conceptlens.app.tabs.extract import extract
from conceptlens.celf.labelling.labellers import GivenLabels
from conceptlens.celf.labelling.language import language_remark
from conceptlens.english import english_lexicon
from modeling_celf import CelfExtractor
from modeling_celf.alignment import spans_of
from modeling_celf.modeling_extractor import ScoredCaption
from modeling_celf.words import split_words

DENIALS = {
    "The kite is not green or purple": "not green kite, not purple kite",
    "These plums are not yet ripe": "not ripe plums",
    "The horse is not running": "not running horse",
    "The coat does not appear to be wet": "not wet coat",
    "the door is not red but blue": "not red door, blue door",
    "We cannot see a ferry": "no ferry",
    "None of the goats has a bell": "goats, no bell",
    "Neither goat has a bell": "goat, no bell",
    "No goat is wearing a bell": "no bell",
    "Nobody is wearing a scarf": "no scarf",
    "The rider doesn't wear his gloves": "rider, no gloves",
    "The tractor is not covered in snow": "tractor, no snow",
    "A square with no trams, vans, and tourists": "square, no trams, no vans, no tourists",
    "A hut without shutters and gutters": "hut, without shutters, without gutters",
    "The stool is missing a rung": "stool, no rung",
    "Blisters are not present.": "no blisters",
    "Chips and stains aren't visible": "no chips, no stains",
    "Holes in the fence were not found": "no holes, fence",
    "A roof with pieces of slate missing": "roof, no slate",
    "The hinge is free from rust and grease.": "hinge, no rust, no grease",
    "The hinge is rust free": "hinge, no rust",
    "No patches of moss or puddles.": "no moss, no puddles",
    "No signs of damp, mould or flaking plaster.": "no damp, no mould, no flaking plaster",
    "An oak shelf w/o brackets": "oak shelf, without brackets",
    "The swab is negative for yeast.": "swab, no yeast",
    "Both kidneys are clear of calcification.": "kidneys, no calcification",
    "Negative for edema, cyst, or dislocation.": "no edema, no cyst, no dislocation",
    "No definite features of fibrosis.": "no fibrosis",
    "No evidence for acute fracture or atelectasis.": "no acute fracture, no atelectasis",
    "The apex shows no hazy interstitial density.": "apex, no hazy interstitial density",
    "No shadow to suggest pneumonia.": "no shadow, no pneumonia",
    "A large cyst is present, but a stone is not present.": "large cyst, no stone",
    "The swelling has resolved.": "no swelling",
    "Moss: none. Leaks: no. Scratches: yes.": "no moss, no leaks, scratches",
    "Loose tiles: absent": "no loose tiles",
    "Litter - not found": "no litter",
    "Balcony: no\nGarage: yes": "no balcony, garage",
    "Not a single boat on the lake": "no boat, lake",
    "The goat doesnt have a bell": "goat, no bell",
    "The kite isn t green": "not green kite",
    "The kite ain't green": "not green kite",
    "A hut with out a door": "hut, without door",
    "theres no ferry": "no ferry",
    "A hut w/out shutters": "hut, without shutters",
    "A scarf in anything but blue": "scarf, not blue",
    "The kite is any color but red": "not red kite",
    "The pond is far from clean": "not clean pond",
    "a wrap with everything except onions": "wrap, no onions",
    "pasta minus the cheese": "pasta, no cheese",
    "Neither the goat nor the lamb is black": "not black goat, not black lamb",
    "Neither the goat nor the lamb has a bell": "goat, lamb, no bell",
    "Neither goats nor lambs are visible": "no goats, no lambs",
    "Neither of the goats is black": "no black goats",
    "The beak and the legs are not yellow": "not yellow beak, not yellow legs",
    "The climber is not holding the rope": "climber, rope, not holding rope",
    "The lamps are not on": "no lamps on",
    "The stove is not turned on": "not turned on stove",
    "The rider is not looking at the camera": "rider, camera, not looking at camera",
    "The goat is black. The lamb is not.": "black goat, not black lamb",
    "The barrier isn't up": "no barrier up",
    "No one is on the beach": "no people, beach",
    "There isn't anyone in the hall": "no people, hall",
    "Its head is red, but its wings aren't": "red head, not red wings",
    "Its head is red, but not its wings": "red head, not red wings",
    "The goat isn't wet, and neither is the lamb": "not wet goat, not wet lamb",
    "The hedge is not green anymore": "not green hedge",
    "The fence does not look damaged": "not damaged fence",
}
DOUBTS = {
    "A possible cyst in the left kidney": "left kidney",
    "Fibrosis cannot be excluded.": "",
    "The shadow may represent fluid or fibrosis.": "shadow",
    "A wolf or maybe a coyote in the snow": "wolf, snow",
    "Leaks: unknown": "",
    "Not all pears are green": "pears",
}
LOOK_ALIKES = {
    "A striker takes a free kick under a clear sky": "striker, free kick, clear sky",
    "The seat is free": "free seat",
    "a no parking sign on a gate": "parking sign, gate",
    "not only a goat but also a lamb": "goat, lamb",
    "The goat is not on the roof": "goat, roof",
    "The cap is not missing": "cap",
    "No change in the small cyst.": "small cyst",
    "Nothing but gravel": "gravel",
    "A moth with no spots and red legs": "moth, no spots, red legs",
    "a boy with no shirt and sunglasses": "boy, no shirt, sunglasses",
    "There are no boats on the lake": "no boats, lake",
    "The oak has no leaves and the sky is grey": "oak, no leaves, grey sky",
    "A café with a croissant": "café, croissant",
    "Everything but the sky is dark": "sky",
    "A hut far from the shore": "hut, shore",
    "AI art of a gull with out stretched wings": "ai art, gull, stretched wings",
    "a minus sign on a key": "minus sign, key",
    "Nobody is smiling": "",
    "The desk the laptop is on": "desk, laptop",
    "The goat is wet. A hen is on the roof. The lamb is not.": "wet goat, hen, roof, lamb",
    "It shows the goat but not the lamb": "goat, no lamb",
}
FROM_THE_WEB = {
    '<div class="x">A green <a href="https://example.org/a?b=1">tent</a> by a lake</div>': "green tent, lake",
    "Oil &amp; vinegar on a marble counter&nbsp;": "oil, vinegar, marble counter",
    "A potter&#39;s kiln": "potter, kiln",
    "<li>brick wall</li><li>iron gate</li>": "brick wall, iron gate",
    "<style>p {color: red}</style>A &lt;b&gt;pink&lt;/b&gt; house <![x": "pink house",
    "A yellow canoe https://example.org/c/canoe_2.jpg?w=9 (www.example.com/x) post@example.org": "yellow canoe",
    "A red [tractor](https://example.org) by @farmer IMG_0042.jpg": "red tractor",
    "no_animals, green_field, (stone_wall:1.3)": "no animals, green field, stone wall",
    "white_shirt night_sky smile no_hat": "white shirt, night sky, smile, no hat",
    "a goat in a red_coat wool_hat": "goat, red coat, wool hat",
    "stone_wall, night sky": "stone wall, night sky",
    "Pine Coffee Table 90 x 45 cm | Fast Shipping | SKU 77120": "pine coffee table",
    "Glass Jar 500ml - $4.99 (Set of 6)": "glass jar",
    "Grey Wool Socks XXL 3-Pack Free UK Delivery AB-1234": "grey wool socks",
    "blue door\nbrick wall\ngravel drive": "blue door, brick wall, gravel drive",
    "Water tower\r\nRail bridge": "water tower, rail bridge",
    "A fox with a bushy\ntail in a field.": "fox, bushy tail, field",
}
DESCRIPTIONS = {
    "The horn is twisted in shape.": "twisted horn",
    "The seed is tiny in size.": "tiny seed",
    "A plant with leaves that are wrinkled in texture.": "plant, wrinkled leaves",
    "Brightly colored scarf": "brightly colored scarf",
    "the fence behind the cow is white": "white fence, cow",
    "The gate is made of iron": "iron gate",
    "a van with its doors open": "van, open doors",
    "Vans parked very neatly": "very neatly parked vans",
    "a slice of melon": "slice of melon",
    "It has a white throat and chin": "white throat, white chin",
    "a red bus and people": "red bus, people",
    "its head and neck are black": "black head, black neck",
    "a large amount of nuts": "nuts",
    "a bear and fallen leaves by a sign": "bear, fallen leaves, sign",
    "a large group of hikers": "large group of hikers",
    "a group of four hikers": "hikers",
    "a small picture hanging by the stairs": "small picture, stairs",
    "a picture of a wall": "wall",
    "a gilded photo frame": "gilded photo frame",
    "a swan with its head down": "swan, head down",
    "the barrier is up": "barrier up",
    "the lamps are off": "lamps off",
    "The goat is wet and so is the lamb": "wet goat, wet lamb",
    "its head, its neck and its legs are black": "black head, black neck, black legs",
    "The sky is blue and the clouds are white": "blue sky, white clouds",
    "a goat on the wall and the trees are green": "goat, wall, green trees",
    "the side of the van is blue": "blue side, van",
    "a boy and a girl waving": "waving boy, waving girl",
    "a seal jumping to catch a ball": "jumping seal, ball",
    "a fox curled up on a mat": "curled up fox, mat",
    "a road wet from rain": "wet road, rain",
    "a canoe upside down on a rack": "upside-down canoe, rack",
    "an off white two toned rose": "off white two toned rose",
    "he picks a coin up": "coin",
    "tiles lying flat on the sand": "flat tiles, sand",
    "a child lying next to a fire": "child, fire",
    "riders all wearing helmets": "riders, helmets",
    "a farmer stroking wooly lambs": "farmer, wooly lambs",
    "freshly cut logs": "freshly cut logs",
    "colored pencils": "colored pencils",
    "a tiny cyan object": "tiny, cyan",
    "a coral handmade object": "coral, handmade",
    "the square shows a crack": "square, crack",
}
CASES = DENIALS | DOUBTS | LOOK_ALIKES | FROM_THE_WEB | DESCRIPTIONS


@pytest.mark.parametrize("caption", CASES)
def test_what_a_caption_says(caption):
    assert ", ".join(default_labeller()([caption])[0]) == CASES[caption]


@pytest.mark.parametrize(
    ("caption", "given", "expected"),
    [
        ("The hinge is free of rust or grease.", ["hinge", "rust", "grease"], ["hinge", "no rust", "no grease"]),
        ("Moss: none", ["no moss"], ["no moss"]),
        ("A possible cyst", ["cyst"], []),
        ("A cyst", ["no cyst"], []),
        ("The lamps are not on", ["lamps on", "lamps"], ["not lamps on", "lamps"]),
        ("No cat here, but a cat there", ["cat", "no cat"], ["cat", "no cat"]),
    ],
)
def test_other_labellers_phrases_get_the_captions_stance(caption, given, expected):
    assert GivenLabels({caption: given})([caption]) == [expected]


def test_the_extractors_own_groups_do_too(siglip):
    model, words = CelfExtractor.from_backbone(siglip), split_words("Free of rust. Dents: yes. Possible crack.")
    model.lexicon = english_lexicon()
    found = model.concepts(ScoredCaption(words, [0.9] * len(words)), [])
    assert [each["concept"] for each in found] == ["no rust", "dents"]


def test_spans_point_into_the_caption_as_it_came():
    caption = "<p>\nSalt &amp; <b>caf&eacute;</b> chairs https://example.org red_door</p>"
    words = split_words(caption)
    spans = [spans_of(phrase, words) for phrase in default_labeller().phrases(words)]
    assert [[caption[a:b] for a, b in each] for each in spans] == [["Salt"], ["caf&eacute;</b> chairs"], ["red_door"]]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(sorted(DENIALS | DOUBTS | DESCRIPTIONS)), st.sampled_from(["p", "li", "h2", "span"]))
def test_markup_around_a_caption_changes_nothing(caption, tag):
    dressed = f'<{tag} id="a">{escape(caption)}</{tag}> https://example.org/1.png'
    assert default_labeller()([dressed]) == default_labeller()([caption])


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(sorted({word for caption in CASES for word in caption.split(" ")})), max_size=12))
def test_any_mix_of_these_words_is_read(mixed):
    words = split_words(" ".join(mixed))
    for phrase in default_labeller().phrases(words):
        assert set(phrase.text.split(" ")) <= {words[position].text for position in phrase.words} | {"no", "not"}


@pytest.mark.parametrize(
    ("captions", "code"),
    [
        (["Ein rotes Boot liegt am Ufer.", "Zwei Kühe stehen auf der Weide."], "de"),
        (["湖のそばに青いテントがある。"], "ja"),
        (["Un chat noir dort sur le canapé.", "A black cat.", "Deux vélos devant une maison."], "fr"),
        (["Una mujer con un sombrero rojo en la playa"], "es"),
        (["Большой жёлтый дом"], "ru"),
        (["A café serving crème brûlée and gnocchi"], None),
        (["Bibasilar atelectasis, cardiomegaly, pneumothorax"], None),
        (["Quercus robur", "Passer domesticus", "sushi", "1girl, long_hair", "IMG_1.jpg", ""], None),
    ],
)
def test_the_language_is_told(captions, code):
    remark = language_remark(captions)
    assert f"'{code}'" in remark if code else remark == ""


@pytest.mark.pretrained
def test_extract_and_the_app_say_that_captions_must_be_english(tmp_path, caplog):
    (table := tmp_path / "captions.csv").write_text("caption\nEin rotes Boot liegt am Ufer.\n")
    with caplog.at_level(logging.WARNING, "conceptlens"):
        conceptlens.extract(table)
    assert "Captions must be English" in caplog.text
    assert "Captions must be English" in extract(None, "Ein rotes Boot liegt am Ufer.").html
    assert "English, and" not in extract(None, "A red boat.").html
