"""What each class rests on, over many photos."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from conceptlens.attribution.attribution import Attribution

COLUMNS = "class", "concept", "contribution", "photos", "first", "class_photos"


def rests_on(attributions: Iterable[Attribution]) -> pd.DataFrame:
    """Each concept's mean contribution over the class's photos, those that have it, and those in which it is first.

    Unnamed regions count together, under an empty name.
    """
    by_class, rows = defaultdict(list), []
    for each in attributions:
        by_class[each.target].append(each)
    for name, own in sorted(by_class.items(), key=lambda pair: (-len(pair[1]), pair[0])):
        sums, photos, first = defaultdict[str, float](float), defaultdict[str, int](int), defaultdict[str, int](int)
        for each in (each for each in own if each.is_explained):
            first[each.regions[0].concept] += 1
            for concept in {region.concept for region in each.regions}:
                photos[concept] += 1
                sums[concept] += sum(region.contribution for region in each.regions if region.concept == concept)
        for concept in sorted(sums, key=lambda concept: (-sums[concept], concept)):
            rows.append((name, concept, round(sums[concept] / len(own), 4), photos[concept], first[concept], len(own)))
    return pd.DataFrame(rows, columns=COLUMNS)
