"""Words for the picture and its regions, not for what is in it. They are never part of a concept."""

REGION_WORDS = (
    "image", "photo", "photograph", "picture", "view", "scene", "shot", "frame", "close-up", "closeup", "background",
    "backdrop", "foreground", "object", "thing", "item", "subject",
)  # fmt: skip
