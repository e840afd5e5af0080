import re
import shutil

import numpy as np
import pytest
import torch
from processes import on_ranks
from scans import EXTENTS, SMALL, rows, shape, write_classes, write_shapes
from scipy.spatial.transform import Rotation
from support import assert_same_tensors, read, refusal, weights
from teachers import save_transformers_model

import pcssl
from pcssl import apis, io
from pcssl.apis.runs.options import configure
from pcssl.checkpoint import Checkpoint
from pcssl.cli import main
from pcssl.datasets.transforms import AlignAxes, NormalizeKeepingSize
from pcssl.engine.experiment.auto import adapt
from pcssl.errors import PcsslError
from pcssl.evaluation.statistics.verdict import verdict
from pcssl.structures import PointCloud

pytestmark = pytest.mark.usefixtures("no_report")
OPTIONS = [f"{key}={value}".replace(" ", "") for key, value in SMALL.items()]


def classify(data, folder, pretrained=None, resume=False, epochs=2, **options):
    given = {} if pretrained else SMALL
    given = given | {"train_cfg.max_epochs": epochs}
    given |= {key.replace("__", "."): value for key, value in options.items()}
    return apis.train(
        "classification/folder",
        data=data,
        work_dir=folder,
        pretrained=pretrained,
        resume=resume,
        cfg_options=given,
    )


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    save_transformers_model(folder, "dinov2")
    return {"model.teacher.name": str(folder), "model.teacher.blocks": 1, "model.pictures.size": 16}


def pretrain(data, folder, teacher, **options):
    given = SMALL | teacher | {"train_cfg.max_epochs": 1} | options
    return apis.train("pointsd/folder", data=data, work_dir=folder, cfg_options=given)


def test_bad_files_are_all_named_and_skipped_only_on_request(tmp_path, capsys):
    root, run = write_classes(tmp_path / "s"), tmp_path / "run"
    bad = [f"rod/={number}.ply" for number in range(12)] + ["ball/cut.npy", "disc/dead.pcd"]
    for name in bad[:12]:
        (root / name).touch()
    (root / bad[12]).write_bytes((root / "ball" / "ball1.npy").read_bytes()[:300])
    (root / bad[13]).symlink_to("nowhere")
    command = ["train", "classification/folder", "--data", str(root), "--work-dir", str(run)]
    command += ["--cfg-options", *OPTIONS, "train_cfg.max_epochs=1"]
    assert main(command) == 1
    said = capsys.readouterr().err
    assert all(name in said for name in bad) and "--skip-bad" in said and not run.exists()
    assert main([*command, "--skip-bad"]) == 0
    assert "paramwise" not in capsys.readouterr().out
    assert [row["file"] for row in rows(run / "skipped.csv")] == sorted(bad)
    assert len(rows(run / "split.csv")) == 15


def test_a_class_of_three_files_is_learned_beside_large_ones(tmp_path):
    for kind, count in (("ball", 50), ("disc", 50), ("rod", 3)):
        write_shapes(tmp_path / "s" / kind, kind, count)
    metrics = classify(tmp_path / "s", tmp_path / "run", epochs=10)
    found = apis.predict(tmp_path / "run" / "final.pth", write_shapes(tmp_path, "rod", 6, seed=1))
    assert metrics["mean_class_accuracy"] == 100
    assert {row.label for row in found.rows} == {"rod"}


def test_the_saved_split_is_the_scored_one_and_outlasts_a_growing_folder(tmp_path, log):
    root, run = write_classes(tmp_path / "s", 10), tmp_path / "run"
    metrics = classify(root, run, epochs=1)
    assert "Training will take" in log.text and "Nothing was pre-trained" in log.records[-1].message
    held = [row for row in rows(run / "split.csv") if row["split"] == "test"]
    found = apis.predict(run / "final.pth", [root / row["file"] for row in held]).rows
    right = [one.label == row["label"] for one, row in zip(found, held, strict=True)]
    assert right == read(run / "scratch" / "details.json")["right"] and len(held) == 6

    def scored(name, data=root):
        folder = tmp_path / name
        scores = apis.test("classification/folder", run / "final.pth", data=data, work_dir=folder)
        return scores, len(read(folder / "details.json")["right"])

    assert scored("same") == (metrics, 6)
    for path in root.rglob("*.*"):
        copy = tmp_path / "copy" / path.relative_to(root).with_suffix(".ply")
        io.write(copy, io.read(path).points.astype(np.float32))
    assert scored("copied", tmp_path / "copy")[1] == 6
    write_shapes(root / "rod" / "new", "rod", 7, seed=1)
    assert scored("grown")[1] == 13
    with pytest.raises(PcsslError, match=r"training data of scratch has changed.* new \(rod/new/"):
        classify(root, run, epochs=1, resume=True)
    classify(root, tmp_path / "on", run / "final.pth", epochs=1, dataset__split_seed=3)
    sides = [
        {row["file"] for row in rows(folder / "split.csv") if row["split"] == side}
        for folder, side in ((run, "train"), (tmp_path / "on", "test"))
    ]
    assert sides[1] and not sides[0] & sides[1]
    shutil.copy(run / "split.csv", root / "labels.csv")
    assert classify(root, tmp_path / "again", epochs=1, dataset__split_seed=5) == metrics


def test_the_estimate_changes_no_weight_and_two_ranks_finish(tmp_path):
    root = write_classes(tmp_path / "s")
    classify(root, tmp_path / "told")
    classify(root, tmp_path / "silent", explain=False)
    assert_same_tensors(*(weights(tmp_path / name / "final.pth") for name in ("told", "silent")))
    command = ["train", "classification/folder", "--data", root, "--work-dir", tmp_path / "ranks"]
    on_ranks(2, *command, "--cfg-options", *OPTIONS, "train_cfg.max_epochs=1")
    assert rows(tmp_path / "ranks" / "split.csv") == rows(tmp_path / "told" / "split.csv")


def test_fine_tuning_and_predicting_take_over_how_the_files_were_treated(tmp_path, teacher, log):
    def y_up(points):
        return points[:, [0, 2, 1]] * (1, 1, -1)

    root, pre = write_classes(tmp_path / "s", change=y_up), tmp_path / "pre" / "final.pth"
    options = {"dataset.up_axis": "y", "auto.orientation": "upright", "auto.keep_size": True}
    assert pretrain(root, pre.parent, teacher, **options) == {}
    assert "15 clouds" in log.text and "no labels to tell" in log.records[-1].message
    metrics = classify(root, tmp_path / "cls", pre)
    assert "scratch/accuracy" in metrics and "too few labels" in log.records[-1].message
    before, after = Checkpoint.load(pre), Checkpoint.load(tmp_path / "cls" / "final.pth")
    assert after.model["backbone"] == before.model["backbone"]
    assert after.preprocessing.pop(1)["type"] == "Measure"
    assert after.preprocessing.pop(2)["type"] == "NormalizeKeepingSize"
    del before.preprocessing[2]
    assert after.preprocessing == before.preprocessing

    with pytest.raises(PcsslError, match="channels"):
        classify(root, tmp_path / "rgb", pre, model__backbone__channels__color=3)

    rod = shape("rod", np.random.default_rng(0))
    io.write(tmp_path / "y.ply", y_up(rod))
    io.write(tmp_path / "z.ply", rod)
    final = tmp_path / "cls" / "final.pth"
    as_trained = apis.embed(final, tmp_path / "y.ply").embeddings
    assert (as_trained == apis.embed(final, tmp_path / "z.ply", up_axis="z").embeddings).all()
    assert (as_trained == pcssl.load_encoder(final).embed(tmp_path / "y.ply").numpy()).all()

    assert classify(root, tmp_path / "all", pre, dataset__test_share=0) == {}
    assert {row["split"] for row in rows(tmp_path / "all" / "split.csv")} == {"train"}
    assert not (tmp_path / "all" / "scratch").exists()


def test_pre_training_is_probed_where_a_split_gives_labels(tmp_path, teacher, log):
    write_classes(tmp_path / "s" / "train")
    write_classes(tmp_path / "s" / "test", 2, seed=1)
    assert "linear/untrained_accuracy" in pretrain(tmp_path / "s", tmp_path / "pre", teacher)
    assert "on 6 held-out clouds" in log.records[-1].message


def test_classes_that_differ_in_size_alone_are_told_apart_unless_size_is_ignored(tmp_path):
    for seed, (name, size) in enumerate([("M8", 8), ("M10", 10)]):
        write_shapes(tmp_path / "s" / name, "ball", 40, seed, lambda p, size=size: p * size**2)
    kept = classify(tmp_path / "s", tmp_path / "kept", epochs=8, auto__keep_size=True)
    assert kept["accuracy"] == kept["network/accuracy"] == 100
    lost = classify(tmp_path / "s", tmp_path / "lost", epochs=8, auto__keep_size=False)
    assert lost["accuracy"] < 85


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("orientation", ["upright", "any"])
def test_aligning_undoes_any_allowed_turn_and_never_mirrors(orientation, seed):
    rng = np.random.default_rng(seed)
    points = rng.exponential((1, 2, 3), (200, 3))
    turn = Rotation.random(rng=rng) if orientation == "any" else Rotation.from_euler("z", seed + 1)
    first, second = (
        AlignAxes(orientation)(PointCloud(each, {"normal": each - each.mean(0)}), rng)
        for each in (points, turn.apply(points) + 5e6)
    )
    centered = first.points - first.points.mean(0)
    np.testing.assert_allclose(centered, second.points - second.points.mean(0), atol=1e-6)
    np.testing.assert_allclose(centered, first.fields["normal"], atol=1e-9)
    assert Rotation.align_vectors(centered, points - points.mean(0))[1] < 1e-4
    assert orientation == "any" or np.allclose(first.points[:, 2], points[:, 2])


def test_kept_sizes_are_true_to_scale_until_they_span_more_than_threefold():
    def radii(sizes):
        fitted = NormalizeKeepingSize.fitted(sizes * 10)
        clouds = [PointCloud(np.array([[size, 0, 0], [-size, 0, 0]]) + 7.0) for size in sizes]
        return [fitted(cloud, None).points[0, 0] for cloud in clouds]

    assert radii([5, 8, 10]) == pytest.approx([0.5, 0.8, 1])
    assert radii([1, 30, 900]) == pytest.approx([1 / 3, 3**-0.5, 1], abs=2e-3)


def test_defaults_follow_the_amount_of_data_and_the_device(tmp_path, monkeypatch):
    root = write_classes(tmp_path, 4)

    def adapted(**options):
        tree = adapt(configure("pointsd/folder", options, root)[0], options)
        return tree["train_cfg"]["max_epochs"], tree["model"]["backbone"]["width"]

    assert adapted() == (100, 192)
    assert adapted(**{"budget.clouds": 12 * 17}) == (17, 192)
    assert adapted(**{"budget.clouds": 1}) == (3, 192)
    monkeypatch.setattr("pcssl.runtime.devices.default_device", lambda: torch.device("cuda"))
    assert adapted() == (100, 384)
    assert adapted(**{"train_cfg.max_epochs": 7, "model.backbone.width": 96}) == (7, 96)


@pytest.mark.parametrize(
    ("better", "worse", "count", "said"),
    [
        (5, 0, 20, "too few labels"),  # p = 2 / 32
        (6, 0, 20, "helped:"),  # p = 2 / 64
        (1, 9, 50, "did harm"),  # p = 22 / 1024
        (0, 0, 3, "too few labels"),
        (20, 18, 1000, "no clear difference"),
    ],
)
def test_the_verdict_is_mcnemars(better, worse, count, said):
    same = [1] * (count - better - worse)
    own, control = [1] * better + [0] * worse + same, [0] * better + [1] * worse + same
    assert said in verdict(own, control, "from scratch")


@pytest.mark.parametrize(
    ("config", "folder", "options", "message"),
    [
        ("classification/folder", "s/rod", [], "has no labels"),
        ("classification/folder", "empty", [], "no cloud or mesh, only 1 .step"),
        ("classification/folder", "s", ["--cfg-options", "auto.orientation=up"], "upright"),
        ("classification/folder", "s", ["--cfg-options", "auto.keep_size=no"], "True or False"),
        ("classification/modelnet40", "s", ["--keep-size"], "own preprocessing"),
    ],
)
def test_unfit_data_and_options_are_refused(tmp_path, capsys, config, folder, options, message):
    write_classes(tmp_path / "s", len(EXTENTS))
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "part.step").touch()
    places = ["--data", tmp_path / folder, "--work-dir", tmp_path / "run"]
    assert re.search(message, refusal(capsys, "train", config, *places, *options))
    assert not (tmp_path / "run").exists()


def test_a_classifier_trains_on_with_the_folder_that_it_came_from(tmp_path, no_report):
    root, sides = write_classes(tmp_path / "s", 6), []
    for name, start in (("first", None), ("second", tmp_path / "first" / "final.pth")):
        classify(root, tmp_path / name, start, epochs=1)
        sides.append(rows(tmp_path / name / "split.csv"))
    assert sides[0] == sides[1] and sum(row["split"] == "test" for row in sides[1]) == 3


@pytest.mark.parametrize(
    "recipe", ["classification/folder", "semantic_segmentation/folder", "detection/folder"]
)
@pytest.mark.parametrize(
    "key", ["model.depht", "model.backbone.depht", "optim_wrapper.optimizer.depht"]
)
def test_a_mistake_in_the_config_is_refused_before_the_files_are_read(tmp_path, recipe, key):
    (data := tmp_path / "data").mkdir()
    (data / "broken.ply").write_text("no cloud")
    with pytest.raises(PcsslError, match="has no setting 'depht'"):
        apis.train(recipe, data=data, work_dir=tmp_path / "run", cfg_options={key: 1})
