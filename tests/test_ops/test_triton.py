import sys
import warnings

import numpy as np
import pytest
import torch
from op_inputs import KINDS, ragged
from support import ROOT, python

from pcssl import ops
from pcssl.ops.kernels import self_check
from pcssl.ops.points import neighbors, sampling
from pcssl.ops.points.neighbor_search import triton_search

pytest.importorskip("triton")


@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
def test_the_kernels_equal_their_twins_and_compile_for_sm_80_and_sm_90(mode, tmp_path):
    settings = dict(
        TRITON_INTERPRET=str(int(mode == "interpreted")), TRITON_CACHE_DIR=str(tmp_path)
    )
    result = python("triton_checks.py", mode, cwd=ROOT / "tests/helpers", **settings)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("fault", ["wrong", "failing", "missing"])
def test_a_kernel_that_fails_its_check_gives_way_with_one_warning(fault, monkeypatch):
    from pcssl.ops.kernels import triton_kernels

    def kernel(*arguments):
        if fault == "failing":
            raise RuntimeError("no kernel image")
        return torch.zeros(1)

    monkeypatch.setattr(self_check, "_VERIFIED", {})
    for name in ("search", "farthest_points"):
        monkeypatch.setattr(triton_kernels, name, kernel)
    if fault == "missing":
        monkeypatch.delattr(ops.kernels, "triton_kernels")
        monkeypatch.setitem(sys.modules, "pcssl.ops.kernels.triton_kernels", None)
    points, offsets = torch.rand(2, 50, 3), torch.tensor([0, 50, 100])
    packed, knn = (points.flatten(0, 1), offsets), triton_search("knn", neighbors._search_torch)
    with pytest.warns(UserWarning, match="PyTorch form takes its place") as caught:
        for _ in range(2):
            assert knn(*packed, *packed, 4, 50).view(2, 50, 4).equal(ops.knn(points, points, 4)[1])
            chosen = sampling._sample_triton(*packed, offsets[:2] * 0, 6, 50)
            assert chosen.equal(ops.farthest_point_sample(points, 6))
    assert len(caught) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("longest", [40, 1024, 8192, 20000])
def test_on_a_gpu_the_kernels_run_and_equal_the_cpus(kind, longest):
    rng = np.random.default_rng(longest)
    given = (*ragged(rng, kind, [1, 70, 300]), *ragged(rng, kind, [9, longest, 33]))

    def results(query, query_offsets, points, offsets):
        yield ops.farthest_point_sample(points, 64, offsets.diff() // 2, offsets)
        for k in (1, 20, 32):
            yield ops.knn_indices(query, points, k, query_offsets, offsets)
            yield ops.ball_query(query, points, 0.5, k, query_offsets, offsets)

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "pcssl's Triton kernel")
        found = [each.cpu() for each in results(*(each.cuda() for each in given))]
    torch.testing.assert_close(found, list(results(*given)), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_the_kernels_for_graphs_and_trees_equal_their_oracles():
    from triton_checks import graphs

    graphs("cuda")
