import pytest
import torch

import conceptlens
from tests.bottleneck.conftest import CONCEPTS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "fast"])
def test_every_step_runs_on_cuda(birds, backbone, coco, dtype, tmp_path):
    options = {"device": "cuda", "dtype": dtype}
    conceptlens.calibrate(coco, tmp_path / "chili", backbone=backbone, **options)
    explained = conceptlens.explain(birds, concepts=CONCEPTS, model=tmp_path / "chili", **options)
    assert explained.scores.probability.between(0, 1).all()
    fitted = conceptlens.fit(birds, tmp_path, concepts=CONCEPTS, backbone=tmp_path / "chili", **options)
    assert fitted.classifier.device.type == "cuda"
    for where in (options, {"device": "cpu"}):
        answers = conceptlens.predict(birds, tmp_path / "classifier", **where)
        assert (answers.label == answers.image.str.split("/").str[0]).mean() > 0.85
    assert conceptlens.evaluate(birds, tmp_path / "classifier", **options)["classifier"]["accuracy"] > 0.85
    assert conceptlens.evaluate(coco, tmp_path / "chili", **options)["chili"]
