import sys

import imagecodecs
import nibabel
import nrrd
import numpy as np
import pytest
from pydicom import Dataset, encaps, uid

import undula
from undula import signals
from undula.errors import UndulaError
from undula.storage.container import read_container

TILTED = np.array([[1, 0, 0], [0, np.cos(0.3), -np.sin(0.3)]])
SECRETS = {"PatientName": "Roe^Jane", "PatientID": "ID8675309", "StudyDate": "19870612"}
RAS = np.array([-1, -1, 1])


def position(z):
    return np.array([-10, 20, z])


def stored_at(z):
    """A ramp through the patient, so that each value says where it is."""
    rows, columns = np.mgrid[:12, :10]
    places = position(z) + 2 * columns[..., None] * TILTED[0] + 3 * rows[..., None] * TILTED[1]
    return np.rint(1000 + places @ [3, 5, 20]).astype(np.int16)


def image(pixels, **entries):
    file = Dataset()
    file.SOPClassUID, file.SeriesInstanceUID = uid.CTImageStorage, "1.2.3.4.555"
    file.set_pixel_data(pixels, "MONOCHROME2", 16)
    file.update(SECRETS | entries)
    return file


def save(file, path):
    path.parent.mkdir(exist_ok=True, parents=True)
    file.save_as(path, enforce_file_format=True)
    return path


def series(folder, depths, name="{}.dcm", pixels=stored_at, **entries):
    for number, z in enumerate(depths):
        placed = {
            "ImagePositionPatient": position(z).tolist(),
            "ImageOrientationPatient": TILTED.round(7).ravel().tolist(),
            "PixelSpacing": [3, 2],
            "RescaleSlope": 1,
            "RescaleIntercept": -1000,
            "InstanceNumber": number,
        }
        save(image(pixels(z), **placed | entries), folder / name.format(number))
    return folder


def assert_in_place(values, to_lps, tolerance):
    places = nibabel.affines.apply_affine(to_lps, np.moveaxis(np.indices(values.shape), 0, -1))
    assert np.abs(values - places @ [3, 5, 20]).max() <= tolerance


@pytest.mark.parametrize("depths", [[8, 0, 12, 4], [0, 2, 4, 4.5, 10, 16]])
@pytest.mark.parametrize("view", [(), ("--scale", 2), ("--region", "2:8,1:9,1:4")])
def test_every_voxel_lies_where_it_was_measured(cli, tmp_path, depths, view):
    assert cli("fit", series(tmp_path / "ct", depths), "--max-error", 0).status == 0
    done = cli("render", tmp_path / "ct.und", "-o", tmp_path / "a.nii", *view, "--json")
    scan, tolerance = nibabel.load(tmp_path / "a.nii"), 12 if "--scale" in view else 1.01
    assert ("resampled" in done.err) == (len(depths) == 6)
    assert tuple(done.results[0]["shape"]) == scan.shape
    assert_in_place(scan.get_fdata(), np.diag([*RAS, 1]) @ scan.affine, tolerance)
    cli("render", tmp_path / "ct.und", "-o", tmp_path / "a.nrrd", *view)
    values, header = nrrd.read(str(tmp_path / "a.nrrd"))
    to_lps = nibabel.affines.from_matvec(header["space directions"].T, header["space origin"])
    assert_in_place(values, to_lps, tolerance)


def test_nothing_about_the_patient_is_stored(tmp_path):
    undula.fit(series(tmp_path / "ct", [0, 4, 8]), output=tmp_path / "a.und")
    container = read_container(tmp_path / "a.und")
    expanded = repr(container.header).encode() + b"".join(map(bytes, container.arrays.values()))
    assert b"sform" in expanded
    for secret in (*SECRETS.values(), "Roe", "1.2.3.4.555"):
        assert secret.encode() not in expanded


@pytest.mark.parametrize(("slope", "marker"), [(1, -3000), (0.5, np.nan)])
def test_padding_is_missing_and_does_not_blend(tmp_path, rewrite, slope, marker):
    def padded(z):
        return np.where(np.arange(10) < z / 2, -2000, stored_at(z)).astype(np.int16)

    series(
        tmp_path / "ct", [0, 3, 4, 9], pixels=padded, RescaleSlope=slope, PixelPaddingValue=-2000
    )
    signal = signals.read(tmp_path / "ct")
    np.testing.assert_array_equal(signal.samples[:5, :, 3], marker)
    np.testing.assert_array_equal(signal.samples[..., 0, 0].T, stored_at(0) * slope - 1000)
    values = nibabel.load(rewrite(signal, "a.nii")).get_fdata()
    assert not ((values < -600) & (values != marker)).any()


def test_one_file_stands_for_its_series_and_several_series_are_named(cli, tmp_path):
    folder = series(tmp_path / "ct", [0, 4, 8], "IM{}")
    series(folder, [0, 4], "other{}.dcm", SeriesInstanceUID="1.2.9")
    assert signals.read(folder / "IM1").description.shape == (10, 12, 3)
    assert "2 DICOM series" in cli("fit", folder).err
    results = cli("fit", *sorted(folder.iterdir()), "-o", tmp_path / "out", "--json").results
    assert [result["shape"][2] for result in results] == [3, 2]


def test_a_folder_of_series_gives_a_field_each(tmp_path):
    for name in ("1.2.3", "1.2.4"):
        series(tmp_path / "study" / name, [0, 4])
    outputs = undula.fit_files(tmp_path / "study")
    assert [path.name for path in outputs.values()] == ["1.2.3.und", "1.2.4.und"]


def test_repeated_positions_are_time(tmp_path):
    series(tmp_path / "mr", [0, 4], "b{}.dcm", AcquisitionNumber=1)
    series(tmp_path / "mr", [0, 4], "a{}.dcm", AcquisitionNumber=2, RescaleIntercept=0)
    signal = signals.read(tmp_path / "mr")
    assert signal.description.time_axes == (3,)
    assert (np.diff(signal.samples, axis=3) == 1000).all()


def test_a_multi_frame_file_reads_as_its_series_does(tmp_path):
    def group(**sequences):
        (holder := Dataset()).update({name: [Dataset()] for name in sequences})
        for name, entries in sequences.items():
            holder[name][0].update(entries)
        return holder

    depths = [8, 0, 4]
    file = image(np.stack([stored_at(z) for z in depths]))
    file.SharedFunctionalGroupsSequence = [
        group(
            PlaneOrientationSequence={"ImageOrientationPatient": [*TILTED.round(7).flat]},
            PixelMeasuresSequence={"PixelSpacing": [3, 2]},
            PixelValueTransformationSequence={"RescaleSlope": 1, "RescaleIntercept": -1000},
        )
    ]
    file.PerFrameFunctionalGroupsSequence = [
        group(PlanePositionSequence={"ImagePositionPatient": position(z).tolist()}) for z in depths
    ]
    found = signals.read(save(file, tmp_path / "one" / "a.dcm"))
    expected = signals.read(series(tmp_path / "ct", depths))
    assert found.description == expected.description
    np.testing.assert_array_equal(found.samples, expected.samples)


def test_lossless_jpeg_keeps_signed_values(tmp_path):
    pixels = stored_at(0) - 1100
    file = image(pixels)
    coded = imagecodecs.jpeg8_encode(pixels.view(np.uint16), lossless=True, bitspersample=16)
    file.PixelData = encaps.encapsulate([bytes(coded)])
    file["PixelData"].VR, file.file_meta.TransferSyntaxUID = "OB", uid.JPEGLosslessSV1
    found = signals.read(save(file, tmp_path / "a.dcm"))
    np.testing.assert_array_equal(found.samples[..., 0].T, pixels)


@pytest.mark.parametrize("name", ["{}.dcm", "IM{}"])
@pytest.mark.parametrize("kept", [140, 300, 450, 650, -1])
def test_a_cut_off_slice_is_named(tmp_path, kept, name):
    file = series(tmp_path / "ct", [0, 4, 8], name) / name.format(2)
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(UndulaError, match=f"{file.name} cannot be read as DICOM"):
        signals.read(tmp_path / "ct")


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    series(tmp_path / "ct", [0])
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UndulaError, match=r"undula\[dicom\]"):
        signals.read(tmp_path / "ct")
