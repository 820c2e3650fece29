import pytest
import torch

from conceptlens.storage.sealed import seal, unseal

TENSORS = {
    "odd": torch.arange(3, dtype=torch.int8),
    "wide": torch.linspace(0, 1, 6, dtype=torch.float64).view(2, 3).T,
    "brain": torch.ones(5, dtype=torch.bfloat16),
    "lone": torch.tensor(7),
    "none": torch.zeros(0, 4),
    "flags": torch.tensor([True, False]),
}


@pytest.mark.parametrize("facts", [None, ["two\nlines", "ünï"]])
def test_tensors_of_any_type_and_shape_come_back_with_their_facts(facts):
    tensors, found = unseal(bytearray(seal(TENSORS, facts)))
    assert found == facts and list(tensors) == list(TENSORS)
    for name, expected in TENSORS.items():
        torch.testing.assert_close(tensors[name], expected, rtol=0, atol=0)


def test_any_changed_byte_and_any_cut_counts_as_missing():
    content = seal(TENSORS)
    for at in range(len(content)):
        changed = bytearray(content)
        changed[at] ^= 1
        assert unseal(changed) is None and unseal(bytearray(content[:at])) is None
