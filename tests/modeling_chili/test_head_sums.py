import shutil

import pytest
import torch

from modeling_chili import head_sums
from modeling_chili.head_sums import FusedSums, plain_sums


def inputs(device="cpu"):
    torch.manual_seed(0)
    return torch.randn(3, 6, 25, 4, device=device), torch.randn(6, 4, 7, device=device), torch.rand(2, 6, device=device)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_fused_sums_are_the_plain_ones_and_keep_only_the_head_maps_in_memory(device):
    from torch._inductor.utils import run_and_get_code

    if not (getattr(torch, device).is_available() and shutil.which("g++")):
        pytest.skip(f"no {device} device, or no compiler")
    fused = FusedSums()
    sums, [code] = run_and_get_code(fused, *inputs(device))
    assert not fused.failed
    torch.testing.assert_close(sums, plain_sums(*inputs(device)), atol=1e-5, rtol=0)
    if device == "cpu":
        assert 0 < code.count(" = empty_strided_cpu(") <= 4  # the product's two sides, and the two results


def test_without_a_compiler_they_are_plain_after_one_warning(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("Cannot find a working triton installation.\nMore words.")

    monkeypatch.setattr(torch, "compile", refuse)
    fused = FusedSums()
    with pytest.warns(UserWarning, match=r"slower without Triton.*working triton installation\.\)") as said:
        for _ in range(2):
            torch.testing.assert_close(fused(*inputs()), plain_sums(*inputs()), atol=0, rtol=0)
    assert len(said) == 1


@pytest.mark.parametrize(
    ("device", "concepts", "fused"),
    [("cuda", 312, True), ("cuda", 10, False), ("cpu", 312, False), ("mps", 312, False)],
)
def test_only_large_batches_on_cuda_wait_for_the_compiler(device, concepts, fused):
    assert (head_sums.head_sums(torch.device(device), 64 * 12 * 196 * concepts) is not plain_sums) == fused
