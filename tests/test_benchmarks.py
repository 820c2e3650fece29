from benchmarks.common import work_folder


def test_steps_are_kept_apart_by_backbone_and_data(siglip, clip, coco, tmp_path):
    first = work_folder(tmp_path, siglip, coco)
    assert first == work_folder(tmp_path, siglip, coco) != work_folder(tmp_path, clip, coco)
    (coco / "val2017" / "0.png").unlink()
    assert work_folder(tmp_path, siglip, coco) != first
