"""Numbers as labels, several folders or datasets at once, and the settings that data decides."""

import shutil

import numpy as np
import pytest
from scans import EXTENTS, SMALL, rows, write_classes, write_shapes
from support import read, refusal

from pcssl import apis, io
from pcssl.apis.runs.options import configure
from pcssl.cli import main
from pcssl.datasets import FolderDataset, build_dataset
from pcssl.datasets.concat import joined_config
from pcssl.engine.experiment.auto import adapt
from pcssl.engine.plan.stages import plan_stages
from pcssl.errors import PcsslError

pytestmark = pytest.mark.usefixtures("no_report")
QUICK = {"train_cfg.max_epochs": 1, "explain": False, "visualizer": None}


def write_config(path, text):
    path.write_text('_base_ = "{{$PCSSL_CONFIGS:configs}}/classification/folder.py"\n' + text)
    return path


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("file,value", '{},"{}"'),
        ("Label;File", "{1};{0}"),
        ("file\tlabel\tvalue", "{}\trod\t{}"),
        ("", "{};{}"),
    ],
)
def test_numbers_are_read_with_decimal_commas_and_gaps(tmp_path, header, line):
    paths = write_shapes(tmp_path, "rod", 6)
    cells = ["1,5", "-2", "", "#N/A", "3,25E+01", "0"]
    lines = [line.format(path.name, cell) for path, cell in zip(paths, cells, strict=True)]
    (tmp_path / "labels.csv").write_text("\n".join([header, *lines]))
    dataset = FolderDataset(tmp_path, label_type="number", test_share=0)
    assert dataset.ids == [paths[number].name for number in (0, 1, 4, 5)]
    assert dataset.targets.tolist() == [1.5, -2, 32.5, 0] and dataset.labels is None


@pytest.mark.parametrize("cell", ["3 m", "inf", '"1,234.5"'])
def test_a_cell_that_is_no_number_is_refused_with_its_file(tmp_path, cell):
    write_shapes(tmp_path, "rod", 2)
    (tmp_path / "labels.csv").write_text(f"file,value\nrod0.ply,1\nrod1.npy,{cell}")
    with pytest.raises(PcsslError, match=r"rod1\.npy is .* not a number"):
        FolderDataset(tmp_path, label_type="number")


@pytest.mark.parametrize("column", ["value", "label"])
def test_held_out_numbers_span_the_range_and_pre_training_leaves_them_out(tmp_path, column):
    paths = write_shapes(tmp_path, "rod", 20)
    lines = [f"{path.name},{number + 0.5}" for number, path in enumerate(paths)]
    (tmp_path / "labels.csv").write_text("\n".join([f"file,{column}", *lines]))
    train, test = (FolderDataset(tmp_path, name, label_type="number") for name in ("train", "test"))
    assert sorted(test.targets // 5) == [0, 1, 2, 3]
    assert FolderDataset(tmp_path, labelled=False, with_unlabelled=True).ids == train.ids
    assert apis.inspect(tmp_path).values == (0.5, 10, 19.5)


def test_several_folders_train_together_and_the_guard_spans_them(tmp_path):
    write_classes(tmp_path / "a/train", 4)
    write_classes(tmp_path / "a/test", 1, seed=1)
    write_shapes(tmp_path / "b/rod", "rod", 3, seed=2)
    write_shapes(tmp_path / "b/wand", "rod", 2, seed=3)
    write_shapes(tmp_path / "pool", "ball", 2, seed=4)
    shutil.copy(tmp_path / "a/test/rod/rod0.ply", tmp_path / "b/rod/leak.ply")
    options = [f"{key}={value}".replace(" ", "") for key, value in (SMALL | QUICK).items()]
    data = [word for name in ("a", "b", "pool") for word in ("--data", str(tmp_path / name))]
    command = ["train", "classification/folder", *data, "--work-dir", str(tmp_path / "run")]
    assert main([*command, "--cfg-options", *options]) == 0
    split = {row["file"]: row["split"] for row in rows(tmp_path / "run/split.csv") if row["label"]}
    assert split.pop("b/rod/leak.ply") == "" and list(split.values()).count("train") == 17
    assert read(tmp_path / "run/scratch/details.json")["classes"] == [*EXTENTS, "wand"]
    assert main([*command, "--resume", "--cfg-options", *options]) == 0
    roots = [tmp_path / name for name in ("a", "b", "pool")]
    for labelled in (True, False):
        assert len(FolderDataset(roots, labelled=labelled, with_unlabelled=True)) == 19


def test_a_dataset_of_one_folder_refuses_two(tmp_path, capsys):
    data = ["--data", tmp_path / "a", "--data", tmp_path / "b", "--work-dir", tmp_path / "run"]
    assert "reads one folder" in refusal(capsys, "train", "classification/modelnet40", *data)


def test_a_list_of_alike_folders_is_one_folder():
    configs = [dict(type="SceneFolder", root=root, up_axis="y") for root in "ab"]
    assert joined_config(configs) == dict(type="SceneFolder", root=["a", "b"], up_axis="y")


def test_a_list_of_datasets_trains_and_is_scored_without_leaks(tmp_path):
    write_classes(tmp_path / "z", 5)
    write_classes(tmp_path / "y/train", 2, seed=1)
    write_shapes(tmp_path / "pool", "ball", 2, seed=4)
    held = FolderDataset(tmp_path / "z", "test")
    io.write(tmp_path / "y/train/ball/leak.ply", held.read(0).points + 3)
    members = [
        dict(type="FolderDataset", root=str(tmp_path / "z")),
        dict(type="FolderDataset", root=str(tmp_path / "y"), up_axis="y", test_share=0),
        dict(type="FolderDataset", root=str(tmp_path / "pool")),
    ]
    train = build_dataset(joined_config(members), [])
    assert len(train) == 12 + 6 and train.classes == list(EXTENTS)
    assert len(build_dataset(joined_config(members) | {"with_unlabelled": True}, [])) == 20

    config, run = write_config(tmp_path / "both.py", f"dataset = {members}"), tmp_path / "run"
    apis.train(config, work_dir=run, cfg_options=SMALL | QUICK)
    assert len(read(run / "scratch/details.json")["right"]) == 3
    apis.test("classification/folder", run / "final.pth", data=tmp_path / "z", work_dir=run / "t")
    assert read(run / "t/details.json")["right"] == read(run / "scratch/details.json")["right"]


def test_a_recipe_can_keep_the_size_by_default(tmp_path):
    config = write_config(tmp_path / "sized.py", "auto = dict(keep_size=True)")
    root, run = write_classes(tmp_path / "data"), tmp_path / "run"

    def steps(**options):
        tree = adapt(configure(config, options, root)[0], options)
        return {step["type"] for step in tree["preprocessing"] + tree["model"]["augmentations"]}

    assert steps() - steps(**{"auto.keep_size": False}) == {"NormalizeKeepingSize"}
    assert "RandomScale" not in steps()
    metrics = apis.train(config, data=root, work_dir=run, cfg_options=SMALL | QUICK)
    assert apis.test(config, run / "final.pth", data=root, work_dir=run / "t") == metrics
    with pytest.raises(PcsslError, match="fixed by the checkpoint"):
        apis.test(config, run / "final.pth", data=root, cfg_options={"auto.points": 8})


@pytest.mark.parametrize(
    "text",
    [
        "stages = dict(scratch=dict(model=dict(augmentations=STEPS)))",
        "cases = dict(a=dict(model=dict(augmentations=STEPS)))",
        "views = STEPS\nmodel = dict(augmentations='${views}')",
    ],
)
def test_keeping_the_size_drops_scaling_wherever_the_config_sets_it(tmp_path, text):
    steps = "[dict(type='RandomScale'), dict(type='RandomRotate')]"
    config = write_config(tmp_path / "sized.py", text.replace("STEPS", steps))
    options = {"auto.keep_size": True}
    tree = adapt(configure(config, options, write_classes(tmp_path / "data"))[0], options)
    (stage,) = plan_stages(tree, tmp_path)
    assert stage.config["model"]["augmentations"] == [{"type": "RandomRotate"}]


def test_the_key_scans_is_refused_with_its_new_name(tmp_path):
    with pytest.raises(PcsslError, match=r"Write auto\.points in place of scans\.points"):
        configure("classification/folder", {"scans.points": 64}, tmp_path)
    config = write_config(tmp_path / "old.py", "scans = dict(keep_size=True)")
    with pytest.raises(PcsslError, match=r"Write auto\.keep_size"):
        configure(config, {}, tmp_path)


def test_a_later_folder_may_not_relabel_a_file(tmp_path):
    write_classes(tmp_path, 2)
    (tmp_path / "rod/labels.csv").write_text("file,label\nrod0.ply,wand")
    with pytest.raises(PcsslError, match=r"rod0\.ply different labels"):
        FolderDataset([tmp_path, tmp_path / "rod"])
    assert np.array_equal(FolderDataset([tmp_path, tmp_path / "ball"]).labels, [0, 1, 2])
