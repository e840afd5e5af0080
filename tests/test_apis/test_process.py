import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from shapes import off_cube, off_sphere, sphere
from support import CLASSIFY, SMALL_BACKBONES, refusal

import pcssl
from pcssl import apis, io, ops
from pcssl.checkpoint import Checkpoint
from pcssl.cli import main
from pcssl.datasets.objects import ObjectReader
from pcssl.registry import MODELS
from pcssl.structures import PointCloud

FAR = np.array([6e5, 5e6, 300])


def scan(count=1500, place=FAR):
    """A noisy sphere, whose last five points are strays."""
    points = np.random.default_rng(1).normal(sphere(count), 0.01)
    points[-5:] *= 3
    colors = np.random.default_rng(2).integers(256, size=(count, 3)) / np.float32(255)
    return PointCloud(points + place, {"row": np.arange(count), "color": colors.astype("f4")})


def run(*args):
    assert main(["process", *map(str, args)]) == 0


@pytest.mark.parametrize("suffix", io.WRITABLE)
def test_all_steps_keep_fields_and_map_coordinates_in_every_format(tmp_path, suffix):
    source, target = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    io.write(source, given := scan())
    run(source, target, "--remove-outliers", "--denoise", "--normals", "--high-pass")
    result = io.read(target)
    assert result.fields["row"].tolist() == list(range(1495))
    assert_allclose(result.fields["color"], given.fields["color"][:1495], atol=1e-6)
    assert off_sphere(result.points - FAR).std() < 0.005
    assert ((result.fields["normal"] * (result.points - FAR)).sum(axis=1) > 0.95).all()
    assert_allclose(result.fields["high_pass"], ops.high_pass(result.points), atol=1e-4)
    run(source, target, "--downsample", 100, "--sampling", "voxel")
    result = io.read(target)
    assert len(result) == 100
    assert_allclose(
        result.points, given.points[result.fields["row"].astype(int)], atol=1e-8, rtol=0
    )


def test_a_real_survey_keeps_its_coordinate_system_and_attributes(shared, tmp_path, log):
    import laspy

    source = shared / "data/files/las/plane.laz"
    run(source, tmp_path / "out.laz", "--denoise")
    old, new = laspy.read(source), laspy.read(tmp_path / "out.laz")
    assert 0 < abs(new.xyz - old.xyz).max() < 0.2
    for name in list(old.point_format.dimension_names)[3:]:
        assert np.array_equal(old[name], new[name])
    records = [
        [e.record_data_bytes() for e in f.vlrs.get_by_id("LASF_Projection")] for f in (old, new)
    ]
    assert records[0] == records[1] != [] and "coordinate system" not in log.text
    run(source, tmp_path / "out.ply", "--downsample", 9)
    assert "coordinate system" in log.text


def test_a_mesh_keeps_its_faces_its_axes_and_its_precision(tmp_path):
    points = scan(place=0).points.astype("f4").astype("f8")
    faces = np.array([[0, 1, 2], [3, 4, 8], [5, 6, 7]])
    io.write(tmp_path / "in.ply", PointCloud(points[::-1], faces=1499 - faces))
    run(tmp_path / "in.ply", tmp_path / "out.ply", "--remove-outliers", "--low-pass", "--up-axis=y")
    result = io.read(tmp_path / "out.ply")
    assert_allclose(result.points[result.faces], points[faces], atol=0.1)
    assert len(result) == 1495
    run(tmp_path / "in.ply", tmp_path / "out.pcd", "--denoise", "laplacian")
    assert b"SIZE 4 4 4" in (tmp_path / "out.pcd").read_bytes()


def test_a_coarse_mesh_is_not_harmed_and_is_downsampled_from_its_surface(tmp_path):
    import trimesh

    box, ball = (
        trimesh.creation.box(),
        trimesh.creation.icosphere(3, 0.01).apply_translation([0.5] * 3),
    )
    mesh, out = box + ball, tmp_path / "out.ply"
    io.write(tmp_path / "in.ply", PointCloud(mesh.vertices, faces=mesh.faces))
    run(tmp_path / "in.ply", out, "--remove-outliers", "--denoise", "--normals")
    result = io.read(out)
    assert (result.faces == mesh.faces).all() and (result.points == mesh.vertices).all()
    assert_allclose(result.fields["normal"][:8], box.vertices / 0.75**0.5, atol=1e-6)
    box.export(tmp_path / "box.stl")
    run(tmp_path / "box.stl", out, "--downsample", 500, "--overwrite")
    points = io.read(out).points
    assert len(np.unique(points, axis=0)) == 500 and abs(off_cube(points)).max() < 1e-6


def test_a_glb_file_lies_for_a_model_as_it_did_before(shared, tmp_path):
    source = shared / "data/files/glb/Duck.glb"
    run(source, f"{tmp_path}/new.d/", "--normals")
    before, after = (
        ObjectReader()(path).points for path in (source, tmp_path / "new.d/Duck.glb.ply")
    )
    assert_allclose(after, before, atol=1e-5)


def test_eight_bit_colours_of_las_stay_so(shared, tmp_path):
    import laspy

    run(source := shared / "data/files/las/simple.las", tmp_path / "out.las", "--normals")
    old, new = laspy.read(source), laspy.read(tmp_path / "out.las")
    assert all(np.array_equal(old[name], new[name]) for name in old.point_format.dimension_names)


@pytest.mark.parametrize("suffix", [".csv", ".xyz"])
def test_fields_of_text_stay_text(tmp_path, capsys, suffix):
    (tmp_path / "in.csv").write_text('name,x,y,z\n"oak, old",1,2,-3\n=A1,4,5,6.5\n')
    run(tmp_path / "in.csv", out := tmp_path / f"out{suffix}", "--denoise")
    assert io.read(out).fields["name"].tolist() == ["oak, old", "=A1"]
    assert "'=A1" in out.read_text()
    assert io.read(out).points.tolist() == [[1, 2, -3], [4, 5, 6.5]]
    assert main(["process", str(out), str(tmp_path / "out.ply"), "--denoise"]) == 1
    assert "holds text, which needs CSV" in capsys.readouterr().err


def test_normals_keep_the_side_that_the_file_gave_them(tmp_path):
    io.write(tmp_path / "in.ply", PointCloud(sphere(500), {"normal": -sphere(500)}))
    run(tmp_path / "in.ply", tmp_path / "out.ply", "--normals", 8)
    assert (io.read(tmp_path / "out.ply").fields["normal"] * sphere(500)).sum(axis=1).max() < -0.9


def test_a_folder_keeps_its_tree_and_a_bad_file_spoils_no_other(tmp_path, capsys):
    source, out, picture = tmp_path / "in", tmp_path / "out", tmp_path / "both.png"
    io.write(source / "cups/$a$.xyz", scan(300))
    io.write(source / "cups/small.laz", scan(20))
    np.savez(source / "cups/b.npz", points=sphere(200))
    (source / "cups/broken.ply").write_text("ply")
    args = source, out, "--downsample", 50, "--picture", picture
    assert main(["process", *map(str, args)]) == 1 and "broken.ply" in capsys.readouterr().err
    sizes = {path.relative_to(out).as_posix(): len(io.read(path)) for path in out.rglob("*.*")}
    assert sizes == {"cups/$a$.xyz": 50, "cups/b.npz.ply": 50, "cups/small.laz": 20}
    assert np.asarray(Image.open(picture)).std() > 5
    result = apis.process(source, out, normals=True, skip_bad=True)
    assert [row.after for row in result.rows] == [300, 200, 20] and len(result.bad) == 1
    with pytest.raises(apis.BadFilesError, match="nope does not exist"):
        apis.process(tmp_path / "nope", out, normals=True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("in/a.ply out.ply", "at least one step"),
        ("in/a.ply in/a.ply --denoise", "never overwritten"),
        ("in/a.ply in --denoise", "never overwritten"),
        ("in in/clean --denoise", "within the input"),
        ("in/a.ply out.obj --denoise", "cannot be written"),
        ("in/a.ply out.pyl --denoise", "cannot be written"),
        ("in/a.ply out.ply --denoise --picture x.jpg", "must end in .png"),
        ("in/a.ply out.ply --normals --noise 1", "without --denoise"),
        ("in/a.ply out.ply --denoise --noise 0", "noise must be above 0"),
        ("in/a.ply out.ply --denoise --noise inf", "noise must be finite"),
        ("in/a.ply out.ply --downsample 0", "must be above 0"),
        ("in/a.ply out.ply --low-pass 0", "cutoff must be"),
        ("in/a.ply out.ply --high-pass nan", "cutoff must be"),
        ("in/a.ply out.ply --normals 2", "at least 3"),
        ("in/a.ply out.ply --remove-outliers 1", "above 1"),
        ("in/a.ply out.ply --upsample 4", "needs the --checkpoint"),
        ("in/a.ply out.ply --upsample 1 --checkpoint m.pth", "above 1"),
        ("in/a.ply out.ply --upsample 2 --checkpoint in/a.ply", "a.ply"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(
    tmp_path, monkeypatch, capsys, args, message
):
    monkeypatch.chdir(tmp_path)
    io.write("in/a.ply", sphere(20))
    assert message in refusal(capsys, "process", *args.split())
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "a.ply"]


@pytest.fixture
def upsampler(tmp_path):
    """Takes y to be up, and puts each point's offspring a tenth of its patch's radius above it."""
    head = dict(type="Upsampler", ratio=3, residual=True)
    model = dict(type="PUNet", backbone=SMALL_BACKBONES["dgcnn"], head=head, patch_points=48)
    task = MODELS.build(model)
    last = [each for each in task.head.places.modules() if isinstance(each, torch.nn.Linear)][-1]
    last.weight.data.zero_()
    last.bias.data = torch.tensor([0, 0.1, 0])
    Checkpoint(model, task.state_dict(), [], up_axis="y").save(tmp_path / "pu.pth")
    return tmp_path / "pu.pth"


def test_upsampling_covers_every_point_in_the_files_own_frame(tmp_path, upsampler):
    x, y = np.mgrid[:20, :20].reshape(2, -1)
    given = PointCloud(np.c_[x, y, 0 * x] + FAR, {"label": np.arange(400)})
    io.write(tmp_path / "in.ply", given)
    run(tmp_path / "in.ply", tmp_path / "out.ply", "--upsample", 3, "--checkpoint", upsampler)
    result = io.read(tmp_path / "out.ply")
    assert result.fields["label"].tolist() == np.arange(400).repeat(3).tolist()
    shifts = result.points - given.points.repeat(3, axis=0)
    assert abs(shifts[:, :2]).max() < 1e-5 and 0.2 < shifts[:, 2].min() < shifts[:, 2].max() < 0.4


@pytest.mark.parametrize(("size", "ratio"), [(1, 4), (7, 2), (100, 1.5), (100, 30)])
def test_upsampling_takes_any_size_and_ratio(tmp_path, upsampler, size, ratio):
    io.write(tmp_path / "in.ply", sphere(size).repeat(2, axis=0))
    made = apis.process(
        tmp_path / "in.ply", tmp_path / "o.ply", upsample=ratio, checkpoint=upsampler
    )
    assert len(io.read(made.rows[0].written)) == 2 * size * ratio


def test_the_steps_serve_as_preprocessing_and_travel_in_the_checkpoint(tmp_path, no_report):
    names = ("RemoveOutliers", "Denoise", "LowPass", "EstimateNormals", "HighPass")
    options = {
        "preprocessing": [*(dict(type=name) for name in names), dict(type="Downsample", count=40)],
        "model.backbone.channels": dict(normal=3, high_pass=1),
        "train_cfg.max_epochs": 1,
    }
    apis.train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=options)
    encoder = pcssl.load_encoder(tmp_path / "run/final.pth")
    assert encoder.embed([sphere(300), sphere(10)]).isfinite().all()
    assert encoder.preprocessing.required(dict(normal=3, color=3)) == dict(color=3)
