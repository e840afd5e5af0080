"""What LAS tiles bring: units, withheld points, noise, ASPRS's classes, and trees with ids."""

import shutil
from dataclasses import replace

import laspy
import numpy as np
import pytest
from pyproj import CRS
from scenes import FOLDER
from support import ROOT, read

import pcssl
from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.cli import main
from pcssl.datasets import BoxFolder, SceneFolder
from pcssl.errors import PcsslError

pytestmark = pytest.mark.usefixtures("no_report")
SEGMENT, INSTANCES = "semantic_segmentation/folder", "instance_segmentation/folder"
OLD = ROOT / "tests/stored/v1_tasks/models"
FOOT = 0.3048
# With the metres in a unit of x and y, and of z.
SYSTEMS = {
    None: (1, 1),
    "EPSG:2154": (1, 1),
    "EPSG:2222": (FOOT, FOOT),
    "EPSG:26912+8228": (1, FOOT),
}
METRES, FEET, FEET_UP = list(SYSTEMS)[1:]
GROUND, TREES, POINTS = 1600, 4, 2400


def plot(seed):
    """20 m of ground (2) with four round crowns (3 below, 5 above): points, codes and ids."""
    rng = np.random.default_rng(seed)
    ground = rng.random((GROUND, 3)) * [20, 20, 0.1]
    centers = np.array([[5, 5, 5], [5, 15, 5], [15, 5, 5], [15, 15, 5]]) + rng.normal(size=(4, 3))
    ids = np.arange(POINTS - GROUND) % TREES
    offsets = rng.normal(size=(len(ids), 3))
    crowns = centers[ids] + 1.5 * offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    codes = np.r_[np.full(GROUND, 2), np.where(offsets[:, 2] < 0, 3, 5)]
    return np.r_[ground, crowns].round(3), codes, np.r_[np.zeros(GROUND), 70 + ids].astype(int)


def write(path, points, codes, system=METRES, **fields):
    """`points` are in metres, and are stored in the units of `system`."""
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales = [0.001] * 3
    if system:
        header.add_crs(CRS(system))
    for name in fields.keys() - set(header.point_format.dimension_names):
        header.add_extra_dim(laspy.ExtraBytesParams(name, fields[name].dtype))
    data, (horizontal, vertical) = laspy.LasData(header), SYSTEMS[system]
    data.xyz, data.classification = points / [horizontal, horizontal, vertical], codes
    for name, values in fields.items():
        data[name] = values
    path.parent.mkdir(parents=True, exist_ok=True)
    data.write(path)
    return path


def train(folder, system, scale=1, **options):
    for seed in range(2):
        points, codes, _ = plot(seed)
        write(folder / f"data/{seed}.las", scale * points, codes, system)
    options = FOLDER | {"train_cfg.max_epochs": 6} | options
    apis.train(SEGMENT, data=folder / "data", work_dir=folder / "run", cfg_options=options)
    return folder / "run/final.pth"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Trained on files that state no coordinate system."""
    options = {"dataset.classes": {"tree": [5, 3]}, "visualizer": None}
    return train(tmp_path_factory.mktemp("survey"), None, **options)


def predicted(model, path, **options):
    return apis.predict(model, path, **options).rows[0]


@pytest.mark.parametrize("system", [FEET, FEET_UP])
def test_a_tile_in_feet_gets_the_answers_of_that_in_metres(model, tmp_path, system):
    points, codes, _ = plot(5)
    metres, feet = (write(tmp_path / f"{s}.las", points, codes, s) for s in (METRES, system))
    expected, actual = predicted(model, metres), predicted(model, feet, out=tmp_path / "out.las")
    np.testing.assert_allclose(actual.confidence, expected.confidence, atol=1e-3)
    assert np.array_equal(laspy.read(tmp_path / "out.las").xyz, laspy.read(feet).xyz)
    np.testing.assert_allclose(*pcssl.load_encoder(model).embed([metres, feet]), atol=1e-3)
    # The size in the file's own units is not applied on top of the conversion.
    size = Checkpoint.load(model).model["backbone"]["voxel_size"] / SYSTEMS[system][0]
    assert np.mean(predicted(model, feet, voxel_size=size).labels == expected.labels) > 0.99
    scores = [apis.test(SEGMENT, model, data=f, work_dir=f.with_suffix("")) for f in (metres, feet)]
    assert scores[0] == pytest.approx(scores[1], abs=0.1)


def test_a_model_of_tiles_in_feet_is_in_metres_and_reads_their_exports(model, tmp_path):
    final = train(tmp_path, FEET)
    sizes = [Checkpoint.load(path).model["backbone"]["voxel_size"] for path in (final, model)]
    assert sizes[0] == sizes[1]
    points, codes, _ = plot(5)
    expected = predicted(final, write(tmp_path / "metres.las", points, codes))
    np.save(tmp_path / "feet.npy", points / FOOT)
    assert np.mean(predicted(final, tmp_path / "feet.npy").labels == expected.labels) > 0.99
    unstated = write(tmp_path / "unstated.las", points, codes, None)
    with pytest.raises(PcsslError, match="feet and metres were mixed up"):
        predicted(final, unstated)
    with pytest.raises(PcsslError, match="feet and metres were mixed up"):
        apis.test(SEGMENT, final, data=unstated, work_dir=tmp_path / "test")
    assert np.array_equal(predicted(final, unstated, voxel_size=sizes[0]).labels, expected.labels)


def test_a_model_of_unstated_feet_refuses_a_tile_that_it_would_shrink(tmp_path):
    final = train(tmp_path, None, 1 / FOOT)
    with pytest.raises(PcsslError, match="stated no units, and were taken to be in metres"):
        predicted(final, write(tmp_path / "feet.las", *plot(5)[:2], FEET))


def test_a_tile_in_unstated_feet_is_refused_with_the_size_that_converts_it(model, tmp_path):
    points, codes, _ = plot(5)
    feet = write(tmp_path / "feet.las", points / FOOT, codes, None)
    size = Checkpoint.load(model).model["backbone"]["voxel_size"] / FOOT
    with pytest.raises(PcsslError, match=f"If it is in feet .* try --voxel-size {size:.4g}"):
        predicted(model, feet)


def test_files_without_units_beside_files_in_feet_need_theirs_given(tmp_path):
    write(tmp_path / "a.las", *plot(0)[:2], FEET)
    points, codes, _ = plot(1)
    write(tmp_path / "b.las", points * 100, codes, None)
    with pytest.raises(PcsslError, match=r"b\.las state no units.*dataset\.units"):
        SceneFolder(tmp_path)
    scans = SceneFolder(tmp_path, units="cm", test_share=0)
    for row in range(2):
        np.testing.assert_allclose(scans.scene(row).points, plot(row)[0], atol=1e-6)
    assert scans.origin()["units"] == [0.01, 0.01]


def test_an_old_checkpoint_converts_nothing(tmp_path, log):
    points, codes, _ = plot(5)
    stated = write(tmp_path / "stated.las", points * FOOT / 4, codes, FEET)
    np.save(tmp_path / "numbers.npy", laspy.read(stated).xyz)
    encoder = pcssl.load_encoder(OLD / "masked_scene_contrast_folder.pth")
    np.testing.assert_array_equal(*encoder.embed([stated, tmp_path / "numbers.npy"]))
    assert "is not converted" in log.text


def test_boxes_are_learned_in_metres_and_found_in_the_units_of_the_file(tmp_path):
    points, codes, _ = plot(0)
    points, scale = (points / 4).round(3), np.array([1, 1, FOOT] * 2)
    scans = [
        write(tmp_path / f"{n}/a.las", points, codes, s) for n, s in enumerate([METRES, FEET_UP])
    ]
    box = [1, 2, 1, 2, 1, 1.5]
    row = ",".join(map(str, box / scale))
    (tmp_path / "1/a.boxes.csv").write_text(
        f"label,x,y,z,length,width,height,yaw\ntree,{row},0.3\n"
    )
    boxes = BoxFolder(root=tmp_path / "1", test_share=0).with_every_scan().scene(0).boxes
    np.testing.assert_allclose(boxes.values[0], [*box, 0.3])

    stored = Checkpoint.load(OLD / "detection_folder.pth")
    replace(stored, origin={**stored.origin, "converts_units": True}).save(tmp_path / "new.pth")
    expected, actual = (predicted(tmp_path / "new.pth", scan).boxes for scan in scans)
    assert len(expected) >= 3
    np.testing.assert_allclose(actual[:3, :6] * scale, expected[:3, :6], atol=0.01)


def test_a_far_sparser_tile_is_refused_as_such_and_a_thinner_one_passes(model, tmp_path):
    tiles = [plot(seed) for seed in range(4)]
    points = np.concatenate(
        [tile[0] + [20 * (n // 2), 20 * (n % 2), 0] for n, tile in enumerate(tiles)]
    )
    points = np.random.default_rng(0).permutation(points)
    thin, sparse = (
        write(tmp_path / f"{n}.las", points[::n], [2, 5] * (4800 // n), None) for n in (4, 40)
    )
    assert len(predicted(model, thin).labels) == 2400
    for attempt in (
        lambda: predicted(model, sparse),
        lambda: predicted(model, sparse, voxel_size=6.0),
        lambda: pcssl.load_encoder(model).embed(sparse),
        lambda: apis.test(SEGMENT, model, data=sparse, work_dir=tmp_path / "test"),
        lambda: predicted(OLD / "semantic_segmentation_folder.pth", sparse),
    ):
        with pytest.raises(PcsslError, match="is far sparser than") as error:
            attempt()
        assert "voxel-size" not in str(error.value)


def with_marked_points(path):
    """A plot after 30 withheld points of water and 20 of noise, which all lie among its crowns."""
    points, codes, _ = plot(5)
    marked = points[-50:] + 0.4
    codes = np.r_[[9] * 30, [7, 18] * 10, codes]
    return write(path, np.r_[marked, points], codes, withheld=np.arange(len(codes)) < 30)


@pytest.mark.parametrize("suffix", [".laz", ".ply", ".csv"])
def test_withheld_points_and_noise_keep_their_codes_and_change_no_other(model, tmp_path, suffix):
    clean = predicted(model, write(tmp_path / "clean.las", *plot(5)[:2]))
    source = with_marked_points(tmp_path / "marked.las")
    scan = predicted(model, source, out=tmp_path / f"out{suffix}")
    fields = io.read(scan.written).fields
    expected = np.r_[laspy.read(source).classification[:50], clean.labels]
    assert np.array_equal(scan.labels, expected)
    assert np.array_equal(fields["classification"], expected)
    np.testing.assert_allclose(fields["confidence"], np.r_[[np.nan] * 50, clean.confidence], 1e-6)


def test_withheld_points_and_unlearned_noise_are_not_scored_or_embedded(model, tmp_path):
    source = with_marked_points(tmp_path / "marked.las")
    apis.test(SEGMENT, model, data=source, work_dir=tmp_path / "test")
    details = read(tmp_path / "test/details.json")
    assert details["classes"] == ["ground", "tree"]
    assert np.sum(details["confusion"], axis=1).tolist() == [GROUND, POINTS - GROUND]
    features = apis.embed(model, source, per_point=True).embeddings
    assert np.isnan(features).any(axis=1).tolist() == [True] * 50 + [False] * POINTS


def test_noise_that_the_labels_use_is_a_class_like_any_other(tmp_path):
    source = with_marked_points(tmp_path / "marked.las")
    options = FOLDER | {"dataset.test_share": 0, "dataset.unlabelled": [18]}
    apis.train(SEGMENT, data=source, work_dir=tmp_path / "run", cfg_options=options)
    final = tmp_path / "run/final.pth"
    names = ["ground", "low_vegetation", "high_vegetation", "low_noise"]
    assert Checkpoint.load(final).classes == names
    is_left = np.isnan(predicted(final, source).confidence)
    assert np.array_equal(is_left, np.isin(laspy.read(source).classification, [9, 18]))
    assert len(SceneFolder(source, test_share=0, unlabelled=[18]).scene(0)) == POINTS + 10


def test_confidence_probabilities_and_kept_classes(model, tmp_path):
    points, codes, _ = plot(5)
    codes[:40], codes[40:GROUND] = 17, 1
    source, out = write(tmp_path / "in.las", points, codes), tmp_path / "out.las"
    options = ["--probabilities", "--keep", "17", "tree"]
    assert main(["predict", str(model), str(source), "--out", str(out), *options]) == 0
    written, free, is_kept = laspy.read(out), predicted(model, source), codes != 1
    assert np.array_equal(written.classification, np.where(is_kept, codes, free.labels))
    shares = np.c_[written.probability_2, written.probability_5]
    assert np.isnan(shares[is_kept]).all() and np.isnan(written.confidence[is_kept]).all()
    shares = shares[~is_kept]
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(shares.max(axis=1), written.confidence[~is_kept], atol=1e-6)
    assert np.array_equal(np.array([2, 5])[shares.argmax(axis=1)], free.labels[~is_kept])
    # A second pass replaces the first one's fields.
    again = predicted(model, out, out=tmp_path / "again.las", keep="bridge_deck").written
    assert laspy.read(again).point_format == written.point_format
    with pytest.raises(PcsslError, match="Did you mean 'ground'"):
        predicted(model, source, keep=["grund"])


def test_a_confidence_that_the_scan_came_with_is_kept(model, tmp_path):
    votes = np.arange(POINTS, dtype=np.uint16)
    source = write(tmp_path / "in.las", *plot(5)[:2], confidence=votes)
    scan = predicted(model, source, out=tmp_path / "out.las")
    written = laspy.read(scan.written)
    assert np.array_equal(written.confidence, votes)
    assert np.array_equal(written.label_confidence, scan.confidence)


def test_codes_are_merged_and_named(tmp_path):
    points, codes, _ = plot(0)
    codes[:10], codes[10:20], codes[20:30] = 0, 11, 70
    classes = {"other": [1, 0], "ground": 11, "tree": [5, 3]}
    scans = SceneFolder(write(tmp_path / "a.las", points, codes), classes=classes, test_share=0)
    names = {0: "other", 2: "2", 3: "tree", 5: "tree", 11: "ground", 70: "70"}
    assert [scans.classes[n] for n in scans.scene(0).fields["label"]] == [names[c] for c in codes]
    assert scans.origin()["codes"] == [1, 2, 5, 11, 70]
    for settings, words in [
        ({"classes": {"a": [2, 3], "b": 3}}, "gives the code 3 to both"),
        ({"classes": {"2": "ground"}}, "Give each name a code"),
        ({"classes": {"a": 2}, "unlabelled": [2]}, "is in both"),
    ]:
        with pytest.raises(PcsslError, match=words):
            SceneFolder(tmp_path, **settings)


def test_an_old_checkpoint_is_scored_under_its_codes(tmp_path):
    old, (points, codes, _) = OLD / "semantic_segmentation_folder.pth", plot(5)
    source = write(tmp_path / "a.las", points / 4, codes)
    metrics = apis.test(SEGMENT, old, data=source, work_dir=tmp_path / "test")
    assert "2" in Checkpoint.load(old).classes and "IoU/2" in metrics
    assert metrics["accuracy"] == pytest.approx(
        100 * np.mean(predicted(old, source).labels == codes)
    )


@pytest.mark.parametrize("none", [0, -1, np.nan, 2**31 - 1])
def test_ids_are_numbered_and_classes_without_any_are_stuff(tmp_path, none):
    points, codes, ids = plot(0)
    write(tmp_path / "a.las", points, codes, tree_id=np.where(ids, 10**9 + ids, none))
    scans = SceneFolder(tmp_path, instances=True, classes={"tree": [5, 3]}, test_share=0)
    assert scans.stuff == ["ground"]
    assert np.array_equal(scans.scene(0).fields["instance"], np.where(ids, ids - 70, -1))
    with pytest.raises(PcsslError, match="has no field stem, but only"):
        SceneFolder(tmp_path, instance_field="stem", test_share=0).require_instances()


def test_trees_are_learned_from_ids_alone(tmp_path):
    for seed in range(4):
        points, _, ids = plot(seed)
        write(tmp_path / f"data/{seed}.las", points, np.ones(POINTS, int), treeID=ids)
    options = {"model.backbone.stem_width": 8, "model.backbone.widths": (16,) * 6, "explain": False}
    options |= {"train_cfg.max_epochs": 150, "amp": "off"}
    metrics = apis.train(
        INSTANCES, data=tmp_path / "data", work_dir=tmp_path / "run", cfg_options=options
    )
    final = tmp_path / "run/final.pth"
    assert Checkpoint.load(final).model["least_points"] == 100  # half a crown
    assert metrics["AP50"] == 100 and Checkpoint.load(final).classes == ["background", "object"]
    assert (
        apis.test(INSTANCES, final, data=tmp_path / "data", work_dir=tmp_path / "test") == metrics
    )

    points, codes, ids = plot(9)
    source = write(tmp_path / "new.las", points, codes, FEET)
    written = laspy.read(predicted(final, source, out=tmp_path / "out.las").written)
    assert np.array_equal(written.classification, codes)
    assert np.mean(written.object == (ids > 0)) > 0.95
    assert len({np.median(written.instance[ids == 70 + tree]) for tree in range(TREES)}) == TREES

    shutil.copy(write(tmp_path / "b.las", points, codes, treeID=ids), tmp_path / "data")
    with pytest.raises(PcsslError, match="have ids but no classes"):
        SceneFolder(tmp_path / "data", instances=True)
