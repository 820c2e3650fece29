from itertools import permutations

import numpy as np
import pytest

from evaluate_metrics.scs.matching import links_above, one_to_one, strict_links


def best_by_search(links, size):
    options = ([links[link] for link in enumerate(order) if link in links] for order in permutations(range(size)))
    return max((len(cosines), sum(cosines)) for cosines in options)


def test_a_cosine_equal_to_the_threshold_matches():
    assert links_above(np.array([[0.8, 0.79]]), 0.8) == {(0, 0): 0.8}


def test_two_matches_beat_one_closer_match():
    assert set(one_to_one({(0, 0): 1.0, (0, 1): 0.1, (1, 0): 0.1})) == {(0, 1), (1, 0)}


def test_judging_only_chosen_links_equals_judging_all():
    rng = np.random.default_rng(0)
    samples = [([f"p{n}.{i}" for i in range(4)], [f"r{n}.{j}" for j in range(rng.integers(5))]) for n in range(200)]
    candidates = [links_above(rng.uniform(-1, 1, (len(p), len(r))), -0.4) for p, r in samples]
    opposites = {(a, b) for p, r in samples for a in p for b in r if rng.random() < 0.4}
    chosen = strict_links(samples, candidates, opposites.intersection)
    for (p, r), links, found in zip(samples, candidates, chosen, strict=True):
        allowed = {(i, j): cosine for (i, j), cosine in links.items() if (p[i], r[j]) not in opposites}
        assert found.items() <= allowed.items()
        assert len({i for i, _ in found}) == len({j for _, j in found}) == len(found)
        assert (len(found), sum(found.values())) == pytest.approx(best_by_search(allowed, 4))


def test_links_that_are_never_chosen_are_never_judged():
    asked = set()

    def opposed(pairs):
        asked.update(pairs)
        return set()

    strict_links([(["a"], ["b", "c"])], [{(0, 0): 0.85, (0, 1): 0.95}], opposed)
    assert asked == {("a", "c")}
