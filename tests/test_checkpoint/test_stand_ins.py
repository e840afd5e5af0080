"""Converted stand-ins give the outputs of their authors' code."""

import pytest
import torch
from stand_ins import cloud, recorded, state_of

from pcssl.checkpoint import import_published
from pcssl.models import Encoder
from pcssl.models.tasks import Task, load_task
from pcssl.structures import PointBatch

CASES = recorded()


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_a_converted_file_gives_the_authors_output(name, tmp_path):
    case, batch = CASES[name], PointBatch.from_dense(cloud())
    torch.save({case["container"]: state_of(case["tensors"])}, tmp_path / "theirs.pth")
    checkpoint, _ = import_published(tmp_path / "theirs.pth")
    if "type" in checkpoint.model:
        task = load_task(checkpoint, name, Task)
        backbone = task.backbone
    else:
        backbone = Encoder(checkpoint).backbone
    output = backbone(batch)
    if case["output"] == "logits":
        found = task.head(output.pooled)[0]
    else:
        found = output.levels[-1].features.amax(dim=0)
    wanted = torch.tensor(case["values"])
    torch.testing.assert_close(found[: len(wanted)], wanted, rtol=0, atol=2e-4 * wanted.abs().max())
