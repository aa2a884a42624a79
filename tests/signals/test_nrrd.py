import nibabel
import nrrd
import numpy as np
import pytest

from undula import signals
from undula.errors import UndulaError

DIRECTIONS, ORIGIN = np.array([[0, 2, 0.1], [-1, 0, 0], [0, 0.3, 3]]), np.array([5.0, -7, 11])
PLACED = {"space directions": DIRECTIONS, "space origin": ORIGIN}


@pytest.mark.parametrize(
    ("space", "signs"),
    [("left-posterior-superior", (-1, -1, 1)), ("RAS", (1, 1, 1)), ("LAS", (-1, 1, 1))],
)
def test_a_scan_stays_in_place_through_nifti_and_back(tmp_path, noise, rewrite, space, signs):
    values = noise((4, 5, 6), "int16")
    nrrd.write(str(tmp_path / "a.nrrd"), values, PLACED | {"space": space, "content": "Jane Roe"})
    signal = signals.read(tmp_path / "a.nrrd")
    assert "Roe" not in str(signal.description)
    scan = nibabel.load(path := rewrite(signal, "b.nii"))
    expected = np.c_[DIRECTIONS.T, ORIGIN] * np.array(signs)[:, None]
    np.testing.assert_allclose(scan.affine[:3], expected, atol=1e-6)
    np.testing.assert_array_equal(scan.dataobj, values)
    back, header = nrrd.read(str(rewrite(signals.read(path), "c.nrrd")))
    found = np.c_[header["space directions"].T, header["space origin"]]
    assert header["space"] == "left-posterior-superior"
    np.testing.assert_allclose(found, expected * [[-1], [-1], [1]], atol=1e-6)
    np.testing.assert_array_equal(back, values)


@pytest.mark.parametrize(
    ("shape", "kinds", "channels"),
    [
        ((3, 4, 5, 6), ["vector", "domain", "domain", "domain"], 3),
        ((3, 4, 5), ["RGB-color", "domain", "domain"], 3),
        ((4, 5, 6, 2), ["domain", "domain", "domain", "list"], 1),
        ((4, 5), ["domain", "domain"], 1),
    ],
)
def test_the_kinds_of_axes_come_back(tmp_path, noise, rewrite, shape, kinds, channels):
    nrrd.write(str(tmp_path / "a.nrrd"), values := noise(shape), {"kinds": kinds})
    signal = signals.read(tmp_path / "a.nrrd")
    back, header = nrrd.read(str(rewrite(signal, "b.nrrd")))
    assert (signal.description.channels, header["kinds"]) == (channels, kinds)
    np.testing.assert_array_equal(back, values)


@pytest.mark.parametrize("name", ["../secret.raw", "{}/secret.raw", "link.raw", "own.raw"])
def test_a_detached_header_reads_only_within_its_folder(tmp_path, name):
    (folder := tmp_path / "scan").mkdir()
    for file in (tmp_path / "secret.raw", folder / "own.raw"):
        file.write_bytes(bytes(range(6)))
    (folder / "link.raw").symlink_to(tmp_path / "secret.raw")
    header = "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 2 3\nencoding: raw\ndata file: "
    (folder / "a.nhdr").write_text(f"{header}{name.format(tmp_path)}\n")
    if name == "own.raw":
        assert signals.read(folder / "a.nhdr").samples[1, 2] == 5
    else:
        with pytest.raises(UndulaError, match="no file in its folder"):
            signals.read(folder / "a.nhdr")


def test_a_cut_off_file_is_refused(tmp_path, noise):
    nrrd.write(str(path := tmp_path / "a.nrrd"), noise((9, 9, 9)))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UndulaError, match="cannot be read as NRRD"):
        signals.read(path)
