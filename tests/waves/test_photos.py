import shutil

import numpy as np
import pytest
import webdataset
from PIL import Image

from undula.errors import UndulaError
from undula.waves import TrainingConfig
from undula.waves.photos import Photos
from undula.waves.training.batches import Batches, split


def test_a_folder_is_searched_to_any_depth_and_every_mode_becomes_rgb(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / ".thumbnails").mkdir()
    grey = Image.new("RGB", (9, 5), (90, 90, 90))
    grey.convert("L").save(tmp_path / "a" / "b" / "grey.PNG")
    grey.convert("RGBA").save(tmp_path / "a" / "alpha.png")
    grey.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
    grey.quantize().save(tmp_path / "palette.png")
    Image.fromarray(np.full((5, 9), 90 * 257, np.uint16)).save(tmp_path / "deep.png")
    grey.save(tmp_path / ".thumbnails" / "hidden.png")
    (tmp_path / "labels.txt").write_text("not an image")

    photos = Photos([tmp_path])

    assert len(photos) == 5
    for index in range(5):
        assert np.array_equal(photos.get(index), np.asarray(grey))


def test_shards_hold_the_same_photos_as_their_folder(photo_folder, tmp_path):
    with webdataset.ShardWriter(str(tmp_path / "%02d.tar"), maxcount=5, verbose=0) as shards:
        for file in sorted(photo_folder.iterdir()):
            shards.write({"__key__": file.stem, "png": file.read_bytes(), "cls": 3})
        shards.write({"__key__": "bad", "jpg": b"no picture"})
    from_shards, from_folder = Photos([tmp_path]), Photos([photo_folder])
    assert len(from_shards) == 13
    assert all(np.array_equal(from_shards.get(i), from_folder.get(i)) for i in range(12))
    assert from_shards.get(12) is None
    assert f"bad.jpg in {tmp_path / '02.tar'}" in from_shards.skipped[12]


def test_the_fingerprint_follows_the_photos_and_not_their_place(photo_folder, tmp_path):
    moved = shutil.copytree(photo_folder, tmp_path / "moved")
    assert Photos([moved]).fingerprint() == Photos([photo_folder]).fingerprint()
    (moved / "03.png").unlink()
    assert Photos([moved]).fingerprint() != Photos([photo_folder]).fingerprint()


def test_missing_data_is_refused(tmp_path):
    with pytest.raises(UndulaError, match="No images"):
        Photos([tmp_path])
    with pytest.raises(UndulaError, match="does not exist"):
        Photos([tmp_path / "nowhere"])


@pytest.mark.parametrize("augmentation", ["crop", "resized-crop"])
def test_an_epoch_visits_each_training_photo_once_and_none_held_out(tmp_path, augmentation):
    for shade in range(20):
        Image.new("L", (3 + 4 * shade, 40), shade).save(tmp_path / f"{shade:02}.png")
    photos = Photos([tmp_path])
    training, held_out = split(photos, 64)
    config = TrainingConfig(batch_size=6, augmentation=augmentation)
    batches = Batches(photos, training, config, 16, range(6))

    crops = np.concatenate([batches[step].crops for step in range(6)])

    assert crops.shape == (36, 16, 16, 3)
    first, second = crops[:, 0, 0, 0].reshape(2, 18).tolist()
    assert sorted(first) == sorted(second) == sorted(set(range(20)) - set(held_out))
    assert first != second
