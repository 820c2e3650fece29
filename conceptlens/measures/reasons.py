"""Whether the reasons that a classifier states are true of their photos."""

from collections import Counter
from collections.abc import Collection, Sequence


def reason_figures(
    stated: Sequence[Sequence[str]], truth: Sequence[Collection[str]], judged: Collection[str]
) -> dict[str, float | None]:
    """For each photo its reasons and its true concepts. Reasons that are not among the `judged` count for nothing.

    `chance` is how often the same concepts are true of any of the photos.
    """
    having = Counter(name for names in truth for name in names)
    pairs = [(name, names) for given, names in zip(stated, truth, strict=True) for name in given if name in judged]
    return {
        "images": len(stated),
        "per_photo": sum(map(len, stated)) / len(stated),
        "judged": len(pairs),
        "true": sum(name in names for name, names in pairs) / len(pairs) if pairs else None,
        "chance": sum(having[name] for name, _ in pairs) / len(truth) / len(pairs) if pairs else None,
    }
