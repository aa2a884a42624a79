import numpy as np
import pytest
import trimesh

import undula
from undula import shapes
from undula.formats.meshes import read_shape

VOLUME = 32 / 3 * np.pi


@pytest.fixture(scope="module")
def cloud():
    """Points and normals of the ball, and colours that are red where x is above its centre's."""
    normals = np.random.default_rng(0).normal(size=(2000, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return (
        np.add([5, -3, 1], 2 * normals),
        normals,
        np.where(normals[:, :1] > 0, [200, 0, 0], [0, 0, 200]),
    )


def rows(table, separator=" "):
    return "".join(separator.join(f"{x:.10g}" for x in row) + "\n" for row in table)


def ply(points, normals, colours, binary=False):
    names = [*(f"double {n}" for n in ("x", "y", "z", "nx", "ny", "nz"))]
    names += [f"uchar {n}" for n in ("red", "green", "blue")]
    head = f"ply\nformat {'binary_little_endian' if binary else 'ascii'} 1.0\n"
    head += f"element vertex {len(points)}\n" + "".join(f"property {n}\n" for n in names)
    packed = np.hstack([np.c_[points, normals].view(np.uint8), colours.astype(np.uint8)])
    body = packed.tobytes() if binary else rows(np.c_[points, normals, colours]).encode()
    return (
        head + "element face 0\nproperty list uchar int vertex_indices\nend_header\n"
    ).encode() + body


FILES = {
    "text.ply": ply,
    "binary.ply": lambda *cloud: ply(*cloud, binary=True),
    "plain.xyz": lambda p, n, c: rows(np.c_[p, n]).encode(),
    "long normals.xyz": lambda p, n, c: rows(np.c_[p, 7 * n]).encode(),
    "colours first.xyz": lambda p, n, c: (
        "//X,Y,Z,R,G,B,Nx,Ny,Nz\n2000\n" + rows(np.c_[p, c, n], ",")
    ).encode(),
    "colours last.XYZ": lambda p, n, c: (
        rows(np.c_[p, n, c / 255], "\t").replace("\n", "\r\n").encode()
    ),
    "colours and normals of any length.xyz": lambda p, n, c: rows(
        np.c_[p, c, n * (9 + p[:, :1])]
    ).encode(),
    "named.xyz": lambda p, n, c: (
        ',NX,NY,NZ,"X (m)","Y (m)","Z (m)",Intensity,R,G,B\n'
        + rows(np.c_[np.arange(len(p)), n, p, -p[:, 0], c], ",")
    ).encode("utf-16"),
    "plain with decimal commas.xyz": lambda p, n, c: (
        rows(np.c_[p, n], ";").replace(".", ",").encode()
    ),
    "plain.obj": lambda p, n, c: "".join(
        f"vn {rows([b])}v {rows([a])}" for a, b in zip(p, n, strict=True)
    ).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_points_with_normals_are_read_as_a_closed_mesh(cloud, tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name](*cloud))
    mesh = trimesh.Trimesh(*(found := read_shape(path)))
    assert mesh.is_volume
    assert mesh.euler_number == 2
    assert mesh.volume == pytest.approx(VOLUME, rel=0.01)
    if name.startswith(("plain", "long")):
        assert found.colours is None
    else:
        assert (found.colours[found.vertices[:, 0] > 5.5] == [200, 0, 0]).all()


def test_a_colour_of_unit_length_is_no_normal(cloud, tmp_path):
    points, normals, _ = cloud
    (path := tmp_path / "red.xyz").write_text(rows(np.c_[points, 0 * points + [1, 0, 0], normals]))
    assert (read_shape(path).colours == [255, 0, 0]).all()


def test_a_cloud_is_fitted_and_scored(cli, cloud, ball, tmp_path):
    (path := tmp_path / "ball.xyz").write_text(rows(np.hstack(cloud[:2])))
    assert cli("fit", path, "--resolution", 40).status == 0
    assert undula.score(ball, tmp_path / "ball.und")["iou"] > 0.99


def damaged(points, normals, how):
    rng = np.random.default_rng(1)
    match how:
        case "inward":
            return points, -normals
        case "hole":
            return points[normals[:, 2] < 0.9], normals[normals[:, 2] < 0.9]
        case "uneven":
            kept = (normals[:, 0] > 0) | (rng.random(len(points)) < 0.15)
            return points[kept], normals[kept]
        case "noise":
            return points + rng.normal(0, 0.02, points.shape), normals + rng.normal(
                0, 0.1, points.shape
            )
        case "strays":
            strays = np.r_[rng.uniform(-6, 9, (30, 3)), [[900, 0, 0], [np.nan, 0, 0]]]
            return np.r_[points, strays], np.r_[normals, rng.normal(size=strays.shape)]
    return points.repeat(20, 0), normals.repeat(20, 0)


@pytest.mark.parametrize("how", ["inward", "hole", "uneven", "noise", "strays", "repeats"])
def test_a_scans_usual_flaws_leave_the_solid(cloud, how):
    mesh = trimesh.Trimesh(*shapes.from_points(*damaged(*cloud[:2], how)))
    assert (mesh.body_count, mesh.euler_number) == (1, 2)
    assert mesh.volume == pytest.approx(VOLUME, rel=0.025)


def test_a_flat_patch_is_closed_behind_its_points():
    points = np.c_[np.indices((30, 30)).reshape(2, -1).T, np.zeros(900)]
    mesh = trimesh.Trimesh(*shapes.from_points(points, np.tile([0, 0, 1], (900, 1))))
    assert mesh.is_volume
    middle = (abs(mesh.vertices[:, :2] - 14.5) < 10).all(1)
    assert mesh.vertices[middle, 2].max() == pytest.approx(0, abs=0.3)


def test_a_cloud_with_no_clear_inside_gets_its_cause_named(cloud, tmp_path):
    points, normals, colours = cloud
    signs = np.random.default_rng(0).choice([-1, 1], (len(points), 1))
    for table, cause in [
        (points, "no normals"),
        (np.c_[points, colours], "no normals"),
        (np.c_[points, normals * signs], "orient them"),
        (np.c_[points, normals][:20], "only 20"),
        (np.c_[0 * points, normals], "one place"),
    ]:
        (path := tmp_path / "a.xyz").write_text(rows(table))
        with pytest.raises(undula.UndulaError, match=cause):
            read_shape(path)
    path.write_text("#N/A 1 2 0 0 1\n" + rows(np.c_[points, normals]))
    with pytest.raises(undula.UndulaError, match="n/a"):
        read_shape(path)
    with pytest.raises(undula.UndulaError, match=r"\(points, 3\)"):
        shapes.from_points(points, normals[1:])
