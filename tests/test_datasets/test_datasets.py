import numpy as np
import pytest

from pcssl import io
from pcssl.datasets import ArrayDataset, ProceduralShapes, ShapeNet55, loading
from pcssl.datasets.procedural import surfaces
from pcssl.errors import PcsslError
from pcssl.runtime.batch_split import BatchSplit

POINTS = np.random.default_rng(0).normal(size=(10, 16, 3))


def test_reading_keeps_order_precision_and_fields_and_names_dropped_rows(tmp_path):
    np.save(tmp_path / "a.npy", [[5e6 + 0.001, 2, 3, 7], [np.nan, 0, 0, 8], [4, 5, 6, 9]])
    cloud = io.read(tmp_path / "a.npy")
    assert cloud.points.tolist() == [[5e6 + 0.001, 2, 3], [4, 5, 6]]
    assert (cloud.fields["extra"].tolist(), cloud.dropped_rows.tolist()) == ([[7], [9]], [1])


@pytest.mark.parametrize("keep", [0, 20, 200])
def test_a_truncated_file_is_named(tmp_path, keep):
    path = tmp_path / "a.npy"
    np.save(path, POINTS[0])
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(PcsslError, match=r"a\.npy (cannot be read|is empty)"):
        io.read(path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (dict(points=POINTS.transpose(0, 2, 1)), r"shape \[10, 3, 16\]"),
        (dict(points=POINTS[0]), r"shape \[16, 3\]"),
        (dict(data=POINTS), "no 'points'"),
        (dict(points=POINTS, labels=np.arange(9)), r"'labels'.*shape \[9\]"),
        (dict(points=POINTS, labels=np.arange(10), classes=["a", "b"]), "runs from 0 to 9"),
        (dict(points=POINTS, labels=np.full(10, 0.5)), "fractions"),
        (dict(points=np.array([POINTS[0], POINTS[1, :5]], object)), "plain numbers"),
        (
            dict(points=POINTS * np.where(np.arange(10) == 4, np.nan, 1)[:, None, None]),
            "Cloud 4 .* no finite point",
        ),
    ],
)
def test_wrong_arrays_are_refused_when_the_dataset_is_built(tmp_path, arrays, message):
    np.savez(tmp_path / "train.npz", **arrays)
    with pytest.raises(PcsslError, match=message):
        ArrayDataset(tmp_path)


@pytest.mark.parametrize(
    "labelling",
    [
        dict(labels=np.arange(10) % 2, classes=["cup", "pot"]),
        dict(labels=(np.arange(10) % 2)[:, None].astype(np.uint8), classes=[b"cup", b"pot"]),
        dict(labels=np.arange(10.0) % 2, classes=["cup", "pot"]),
        dict(labels=["cup", "pot"] * 5),
    ],
)
def test_labels_read_alike_however_they_were_saved(tmp_path, labelling):
    np.savez(tmp_path / "train.npz", points=POINTS, **labelling)
    dataset = ArrayDataset(tmp_path)
    assert [dataset.classes[dataset[index].label] for index in range(10)] == ["cup", "pot"] * 5
    np.testing.assert_array_equal(dataset[3].cloud.points, POINTS[3])


def test_fit_and_val_divide_train_by_class():
    train, fit, val = (
        ProceduralShapes(split=split, train_size=120) for split in ("train", "fit", "val")
    )
    assert sorted(fit.ids + val.ids) == sorted(train.ids)
    assert np.bincount(val.labels).tolist() == [2] * 12
    np.testing.assert_array_equal(
        val[5].cloud.points, train[train.ids.index(val.ids[5])].cloud.points
    )


def test_procedural_shapes_are_all_different_and_repeatable():
    def clouds(split, size):
        dataset = ProceduralShapes(split=split, train_size=size, test_size=size, num_points=32)
        return np.stack([dataset[index].cloud.points for index in range(size)])

    train = clouds("train", 36)
    assert (
        np.isfinite(train).all()
        and len(np.unique(np.concatenate([train, clouds("test", 36)]), axis=0)) == 72
    )
    np.testing.assert_array_equal(clouds("train", 12), train[:12])


def test_surfaces_are_sampled_by_area():
    rng = np.random.default_rng(0)
    cone = surfaces.sample_surfaces(surfaces.lathe((1, 0), (0, 1)), 20000, rng)[0]
    assert np.mean(cone[:, 2] > 0.5) == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(np.hypot(cone[:, 0], cone[:, 1]), 1 - cone[:, 2], atol=1e-5)
    box = surfaces.sample_surfaces(surfaces.box((0, 0, 0), (1, 2, 4)), 20000, rng)[0]
    np.testing.assert_allclose(
        (np.abs(box) == (0.5, 1, 2)).mean(axis=0), np.array([8, 4, 2]) / 14, atol=0.01
    )


@pytest.fixture
def shapenet(tmp_path):
    (tmp_path / "ShapeNet-55").mkdir()
    (tmp_path / "shapenet_pc").mkdir()
    for name in ("04-b", "02-a"):
        np.save(tmp_path / "shapenet_pc" / f"{name}.npy", [[1.0, 2, 3]])
    return tmp_path


@pytest.mark.parametrize(
    "listing", [b"04-b.npy\n02-a.npy\n", b"\xef\xbb\xbf04-b.npy \r\n\r\n02-a.npy"]
)
def test_shapenet_is_turned_to_z_up_and_labelled_by_synset(shapenet, listing):
    (shapenet / "ShapeNet-55" / "train.txt").write_bytes(listing)
    dataset = ShapeNet55(shapenet)
    assert (dataset.ids, dataset.classes, dataset.labels.tolist()) == (
        ["04-b", "02-a"],
        ["02", "04"],
        [1, 0],
    )
    assert dataset[0].cloud.points.tolist() == [[1, -3, 2]]


def test_shapenet_names_missing_files(shapenet):
    (shapenet / "ShapeNet-55" / "train.txt").write_text("04-b.npy\n03-gone.npy\n")
    with pytest.raises(PcsslError, match=r"lacks 1 of the 2 files .*03-gone\.npy"):
        ShapeNet55(shapenet)


def test_ranks_share_the_batches_of_a_single_process():
    def batches(rank, ranks, epoch=3):
        sampler = loading.GlobalBatchSampler(26, BatchSplit((6 // ranks,) * ranks, rank, ranks), 1)
        sampler.epoch = epoch
        return list(sampler)

    alone = batches(0, 1)
    assert len({index for batch in alone for index, _ in batch}) == 24
    assert [
        a + b + c for a, b, c in zip(*(batches(rank, 3) for rank in range(3)), strict=True)
    ] == alone
    assert batches(0, 1, epoch=4) != alone


def test_modelnet40_loads_and_preprocessing_leaves_it_as_stored(shared):
    root = shared / "data" / "modelnet40"
    dataset = ArrayDataset(
        root,
        split="test",
        preprocessing=[dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=1024)],
    )
    assert (len(dataset), len(dataset.classes)) == (2468, 40)
    loaded = np.stack([dataset[index].cloud.points for index in range(len(dataset))])
    np.testing.assert_array_equal(loaded, np.load(root / "test.npz")["points"])
