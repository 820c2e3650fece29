import h5py
import numpy as np
import pytest

from conceptlens import read_data


def test_photos_and_masks_come_out_of_the_mat_file_upright(tmp_path):
    random = np.random.default_rng(0)
    photos = [random.integers(0, 256, shape, np.uint8) for shape in ((6, 9, 3), (8, 5))]
    masks = [random.integers(0, 2, photo.shape[:2], np.uint8) for photo in photos]
    with h5py.File(tmp_path / "gtsegs_ijcv.mat", "w", userblock_size=512) as file:

        def stored(array):
            return file.create_dataset(f"#refs#/{len(file.get('#refs#', ()))}", data=array).ref

        def cells(references):
            return np.array([[reference] for reference in references], h5py.ref_dtype)

        file["value/img"] = cells(stored(photo.T) for photo in photos)
        file["value/gt"] = cells(stored(cells([stored(mask.T)])) for mask in masks)
    data = read_data(tmp_path / "gtsegs_ijcv.mat")
    assert [sample.name for sample in data] == ["gtsegs_ijcv/0", "gtsegs_ijcv/1"]
    for sample, photo, mask in zip(data, photos, masks, strict=True):
        image = sample.open()
        np.testing.assert_array_equal(image, photo if photo.ndim == 3 else np.dstack([photo] * 3))
        np.testing.assert_array_equal(sample.mask("object", image.size), mask > 0)


def test_another_mat_file_is_refused(tmp_path):
    (tmp_path / "old.mat").write_bytes(b"MATLAB 5.0 MAT-file")
    with pytest.raises(ValueError, match="is not a whole gtsegs_ijcv"):
        read_data(tmp_path / "old.mat")
