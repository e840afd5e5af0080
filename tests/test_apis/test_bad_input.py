"""Each fault gives one message, with its cause and the way out, and a non-zero exit."""

import re
import sys

import numpy as np
import pytest
import torch
from support import SMALL_BACKBONE, TINY, Payload, python, refusal

from pcssl.errors import PcsslError
from pcssl.models.backbones import Backbone
from pcssl.models.heads import MLPProjector
from pcssl.models.tasks import Task
from pcssl.registry import MODELS


@MODELS.register_module()
class PooledOnly(Backbone):
    pooled_width = 4


@MODELS.register_module()
class PerPointHead(MLPProjector):
    needs = ("point_map",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pointsd/quikstart"], "Did you mean 'pointsd/quickstart'"),
        (["pointsd/modelnet40_cpu", "--data", "absent"], "absent does not exist. Pass --data"),
        (["pointsd/shapenet_sd15", "--data", "."], "train.txt does not exist. Pass --data"),
        ([TINY, "--data", "."], "reads no data folder"),
        ([TINY, "--pretrained", "absent.pth"], "absent.pth does not exist"),
        ([TINY, "--seeds", "1", "1"], "different whole numbers"),
        *(
            ([TINY, "--cfg-options", option], message)
            for option, message in {
                "model.backbone.type=PointTransfomer": "Did you mean 'PointTransformer'",
                "model.backbone.widht=8": "no setting 'widht'. Did you mean 'width'",
                "model.backbone.num_heads=5": "multiple of num_heads",
                "stages.stage2.model.head.type=MlpProjector": "Did you mean 'MLPProjector'",
                "stages.stage2.model.head.type=PerPointHead": "PerPointHead needs .* point_map",
                "stages.stage1.model.head.type=MSELoss": "model.head must be a Head",
                "stages.stage2.model.fixed_targets=True": "fixed_targets=False",
                "model.augmentations.0.type=RandomScal": "Did you mean 'RandomScale'",
                "optim_wrapper.optimizer.type=Adamw": "Did you mean 'AdamW'",
                "evaluation.probes.knn.type=KNN": "No probe is registered as 'KNN'",
                "dataset.type=Shapes": "No dataset is registered as 'Shapes'",
                "splits.test=validation": "split cannot be 'validation'",
                "stages.stage2.train_cfg.max_epochs=0": "max_epochs must be a whole number",
                "optim_wrapper.type=OptimWrapper": "must be a MixedPrecisionOptimWrapper",
                "train_cfg.type=EpochBasedTrainLoop": "must be a TrainLoop",
                "stages.stage1.model.head.in_width=3": "follows from the rest",
                "amp=fast": "amp cannot be 'fast'",
            }.items()
        ),
    ],
    ids=lambda value: str(value[-1]) if isinstance(value, list) else "",
)
def test_a_bad_run_is_refused_before_anything_is_written(
    capsys, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert re.search(message, refusal(capsys, "train", *arguments))
    assert not list(tmp_path.iterdir())


def test_a_loader_setting_that_pcssl_decides_itself_is_refused(capsys, tmp_path):
    (tmp_path / "config.py").write_text(TINY.read_text() + "train_dataloader['shuffle'] = True\n")
    assert "no setting 'shuffle'" in refusal(capsys, "train", tmp_path / "config.py", "--dry-run")


def test_a_wrong_array_shape_is_named(capsys, tmp_path):
    np.savez(tmp_path / "train.npz", points=np.zeros((4, 3, 100)))
    assert "shape [4, 3, 100]" in refusal(
        capsys, "train", "pointsd/modelnet40_cpu", "--data", tmp_path
    )


def test_a_wrong_pairing_fails_when_the_model_is_built():
    with pytest.raises(PcsslError, match="PerPointHead needs a backbone that offers point_map"):
        Task(SMALL_BACKBONE).build_head(dict(type="PerPointHead"), out_width=1)
    model = dict(
        type="PointToImage",
        backbone=dict(type="PooledOnly"),
        teacher={},
        head={},
        pictures=dict(type="Pictures"),
    )
    with pytest.raises(PcsslError, match=r"model\.mixing needs a backbone that offers patches"):
        MODELS.build({**model, "mixing": dict(type="Mixing")})


@pytest.mark.parametrize(
    "teacher", ["type='StableDiffusion'", "type='SmallDiffusion', vae='absent/vae'"]
)
def test_a_teacher_that_cannot_be_downloaded_stops_the_run(tmp_path, teacher):
    (tmp_path / "config.py").write_text(
        TINY.read_text() + f"model['teacher'] = dict(_delete_=True, {teacher})\n"
    )
    result = python(
        "-m",
        "pcssl",
        "train",
        "config.py",
        cwd=tmp_path,
        HF_HUB_OFFLINE="1",
        HF_HOME=str(tmp_path / "hub"),
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert re.search(
        r"could not be loaded .* set model\.teacher\.\w+ to its folder",
        result.stderr.splitlines()[-1],
    )
    assert not (tmp_path / "work_dirs").exists()


def test_nothing_existing_is_overwritten(capsys, tiny_run, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tiny_run.rglob("*") if path.is_file()}

    before = contents()
    assert "--resume" in refusal(capsys, "train", TINY, "--work-dir", tiny_run)
    assert "never overwritten" in refusal(
        capsys, "test", TINY, tiny_run / "final.pth", "--work-dir", tiny_run
    )
    assert "never overwritten" in refusal(capsys, "convert", "theirs.pt", tiny_run / "final.pth")
    assert contents() == before
    (tmp_path / "config.py").write_text("mine")
    assert "never overwritten" in refusal(capsys, "train", TINY, "--work-dir", tmp_path, "--resume")


def edited(change):
    def write(path, good):
        contents = torch.load(good, weights_only=True)
        change(contents)
        torch.save(contents, path)

    return write


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path, good: path.write_bytes(good.read_bytes()[:5000]), "truncated"),
        (lambda path, good: path.write_bytes(b""), "truncated"),
        (lambda path, good: path.write_text("<html>Not found</html>"), "not a checkpoint"),
        (
            lambda path, good: torch.save({"weight": torch.ones(2)}, path),
            "not a pcssl model.*pcssl convert",
        ),
        (lambda path, good: torch.save(torch.ones(2), path), "not a pcssl model"),
        (
            lambda path, good: torch.save(Payload(str(path.with_name("ran"))), path),
            "could run code",
        ),
        (edited(lambda c: c.update(format_version=2)), "version 2.*Upgrade"),
        (edited(lambda c: c["state_dict"].pop("backbone.norm.bias")), r"1 missing \(norm.bias\)"),
        (
            edited(lambda c: c["state_dict"].update({"backbone.norm.bias": torch.ones(3)})),
            r"is \[3\], not \[16\]",
        ),
        (
            edited(lambda c: c["model"]["backbone"].update(type="this.s")),
            "'this.s', which is not registered",
        ),
        (
            edited(lambda c: c["model"]["backbone"].update(channels={"a': print(), 'b": 1})),
            "has the setting .*do not use it",
        ),
        (edited(lambda c: c["preprocessing"][0].update(_scope_="this")), "scope 'this'"),
        (
            edited(lambda c: c.update(imports=["this"], model=dict(backbone=dict(type="Mine")))),
            "--import this",
        ),
    ],
)
def test_a_bad_checkpoint_is_refused_and_runs_nothing(capsys, tiny_run, tmp_path, write, message):
    write(tmp_path / "bad.pth", tiny_run / "final.pth")
    assert re.search(
        message, refusal(capsys, "test", TINY, tmp_path / "bad.pth", "--work-dir", tmp_path / "out")
    )
    assert [path.name for path in tmp_path.iterdir()] == ["bad.pth"] and "this" not in sys.modules


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (
            {"proj.weight": torch.ones(2)},
            "no published checkpoint that pcssl knows.*ckpt-stage2.pt",
        ),
        ([1, 2], "no published checkpoint"),
        (
            dict.fromkeys(
                ["cls_token", "reduce_dim.weight", "encoder.first_conv.0.weight"], torch.ones(1)
            ),
            "do not fit",
        ),
    ],
)
def test_convert_refuses_what_it_does_not_know(capsys, tmp_path, contents, message):
    torch.save(contents, tmp_path / "theirs.pt")
    assert re.search(
        message, refusal(capsys, "convert", tmp_path / "theirs.pt", tmp_path / "ours.pth")
    )
    assert not (tmp_path / "ours.pth").exists()
