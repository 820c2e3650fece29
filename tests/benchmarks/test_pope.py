import numpy as np
import pytest

from benchmarks import pope

# Categories 0 to 2 go with 3 to 5; 6 to 8 are commoner, but only by themselves.
TRUTH = np.array([[at in held for at in range(12)] for held in [range(3), range(6), [9], *[range(6, 9)] * 4]])


@pytest.mark.parametrize(("setting", "absent"), [("popular", [6, 7, 8]), ("adversarial", [3, 4, 5])])
def test_the_absent_categories_are_the_commonest_or_the_usual_companions(setting, absent):
    assert np.flatnonzero(pope.questions(TRUTH, setting)[0] & ~TRUTH[0]).tolist() == absent


@pytest.mark.parametrize("setting", pope.SETTINGS)
def test_half_of_the_answers_are_yes(setting):
    assert not pope.questions(TRUTH, setting)[2].any()
    assert pope.answered(np.ones(TRUTH.shape), TRUTH, setting, 0.5) == {"questions": 36, "accuracy": 0.5, "yes": 1}
    assert pope.best_threshold(TRUTH + 0.25, TRUTH, setting) == 1.25
