"""Models by name and by repository, against a stand-in of the hub on this machine."""

import hashlib
import json
import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save
from scenes import room
from scipy.spatial import KDTree
from support import CLASSIFY, FINETUNE, assert_same_tensors, read, refusal

import pcssl
from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.catalog import KNOWN_MODELS
from pcssl.checkpoint.hub import model_files
from pcssl.cli import main
from pcssl.datasets import ProceduralShapes
from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

pytestmark = pytest.mark.usefixtures("no_report")
COMMITS = {"main": "a" * 40, "v1": "b" * 40}
CLOUDS = np.random.default_rng(0).normal(size=(3, 200, 3))


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        parts = re.fullmatch(r"/(.+)/resolve/([^/]+)/(.+)", self.path)
        commit = parts and COMMITS.get(parts[2], parts[2])
        data = parts and self.server.files.get((parts[1], commit, parts[3]))
        self.send_response(200 if data else 404)
        if data:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha1(data).hexdigest()}"')
        else:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", len(data or b""))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requests = {}, []
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("pcssl.checkpoint.format._told", set())
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier") / "run"
    apis.train(CLASSIFY, work_dir=folder)
    return folder / "final.pth"


def upload(hub, checkpoint, repository, revision="main"):
    for path in apis.export_hub(checkpoint, f"upload/{revision}").iterdir():
        hub.files[repository, COMMITS[revision], path.name] = path.read_bytes()


def release(hub, name, *contents):
    model = KNOWN_MODELS[name]
    for file, state in zip((model.file, model.head), contents, strict=False):
        torch.save(state, stream := BytesIO())
        hub.files[model.repository, model.revision, file] = stream.getvalue()


def embedded(source):
    return pcssl.load_encoder(source).embed(CLOUDS)


def test_an_exported_folder_is_the_same_model(classifier, tmp_path, capsys):
    stored, folder = Checkpoint.load(classifier), tmp_path / "model"
    assert main(["export", str(classifier), str(folder), "--format", "hub"]) == 0
    again = Checkpoint.load(folder)
    assert_same_tensors(again.state_dict, stored.state_dict)
    assert torch.equal(embedded(folder), embedded(classifier)) and again.classes == stored.classes
    card = (folder / "README.md").read_text()
    accuracy = read(classifier.with_name("metrics.json"))["accuracy"]
    assert float(re.search(r"^accuracy +(\S+)", card, re.M)[1]) == pytest.approx(accuracy, 1e-3)
    assert str(classifier.parent) not in card + (folder / "config.json").read_text()

    apis.export_hub(classifier, folder)
    (folder / "README.md").write_text(edited := card + "My notes.")
    assert "--overwrite" in refusal(capsys, "export", classifier, folder, "--format", "hub")
    assert (folder / "README.md").read_text() == edited


def test_a_folder_keeps_the_leak_guards_record_and_odd_names(classifier, tmp_path):
    stored, sketches = Checkpoint.load(classifier), torch.arange(12, dtype=torch.uint8).view(2, 6)
    classes = ["```\n<script>", *stored.classes[1:]]
    replace(stored, origin={"learned_sketches": sketches}, classes=classes).save(tmp_path / "a.pth")
    again = Checkpoint.load(apis.export_hub(tmp_path / "a.pth", tmp_path / "model"))
    assert torch.equal(again.data_info.learned_sketches, sketches) and again.classes == classes
    from markdown_it import MarkdownIt

    assert "<script>" not in MarkdownIt().render((tmp_path / "model/README.md").read_text())


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_damaged_folder_is_refused(classifier, tmp_path, name):
    path = apis.export_hub(classifier, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(PcsslError, match="damaged"):
        Checkpoint.load(path.parent)


def test_a_repository_serves_at_its_revision_and_then_from_the_cache(
    hub, classifier, tiny_run, monkeypatch
):
    upload(hub, classifier, "lab/model")
    upload(hub, tiny_run / "final.pth", "lab/model", "v1")
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        assert torch.equal(embedded("hf://lab/model"), embedded(classifier))
        assert torch.equal(embedded("hf://lab/model@v1"), embedded(tiny_run / "final.pth"))


def test_every_command_takes_a_repository(hub, classifier, log):
    upload(hub, classifier, "lab/model")
    for number, cloud in enumerate(CLOUDS):
        io.write(f"scans/{number}.ply", cloud)
    name = "hf://lab/model"
    assert apis.predict(name, "scans", "x.csv").rows == apis.predict(classifier, "scans").rows
    apis.embed(name, "scans", "x.npz")
    assert main(["search", "x.npz", "scans/1.ply", "--checkpoint", name]) == 0
    scores = apis.test(CLASSIFY, name, work_dir="scored")
    assert scores["accuracy"] == read(classifier.with_name("metrics.json"))["accuracy"]
    apis.train(FINETUNE, pretrained=name, work_dir="tuned", cfg_options={"stages.scratch": None})
    assert "loaded 100% of the backbone" in log.text
    assert read(Path("tuned/run.json"))["config"]["pretrained"] == name


def test_a_repository_cannot_make_pcssl_import_code(hub, classifier):
    upload(hub, classifier, "lab/model")
    config = json.loads(hub.files[key := ("lab/model", COMMITS["main"], "config.json")])
    config["model"]["backbone"]["type"], config["imports"] = "this.Zen", ["this"]
    hub.files[key] = json.dumps(config).encode()
    with pytest.raises(PcsslError, match="not registered"):
        Checkpoint.load("hf://lab/model")


def test_a_known_name_is_fetched_at_its_pinned_revision(hub, published, log, capsys):
    release(hub, "sonata-scannet", published("sonata_encoder"), published("sonata_linear_head"))
    points = room(0, 3000)[0] / 4
    io.write("room.ply", PointCloud(points, {"color": np.full_like(points, 0.5)}))
    assert main(["embed", "sonata", "room.ply", "--per-point", "--out", "x.npz"]) == 0
    assert np.load("x.npz")["embeddings"].shape == (3000, 184)
    assert len(apis.predict("sonata-scannet", "room.ply").rows[0].labels) == 3000
    assert all("df99897472c09f91ba9288da0a034aacffc0b010" in path for path in hub.requests)
    assert len({id(r) for r in log.records if "CC-BY-NC-4.0" in r.message}) == 1
    assert "sonata-scannet" in refusal(capsys, "predict", "sonata", "room.ply", "--out", "y.ply")
    assert 'license: "cc-by-nc-4.0"' in (apis.export_hub("sonata", "out") / "README.md").read_text()


def test_the_authors_own_safetensors_load_by_repository(hub, published):
    contents = published("sonata_encoder")
    hub.files["lab/sonata", COMMITS["main"], "config.json"] = json.dumps(
        contents["config"]
    ).encode()
    hub.files["lab/sonata", COMMITS["main"], "model.safetensors"] = save(contents["state_dict"])
    assert pcssl.load_encoder("hf://lab/sonata").backbone.widths == (16, 24, 32, 48, 64)


def test_without_a_connection_the_error_says_where_to_put_the_file(
    hub, published, monkeypatch, capsys
):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    line = refusal(capsys, "embed", "utonia", "room.ply", "--out", "x.npz")
    assert f"/Pointcept/Utonia/resolve/{KNOWN_MODELS['utonia'].revision}/utonia.pth" in line
    (place := Path(line.rpartition("put it at ")[2])).parent.mkdir(parents=True)
    torch.save(published("utonia_encoder"), place)
    assert pcssl.load_encoder("utonia").backbone.rope_base == 10


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("sonatta", "Did you mean 'sonata'"),
        ("lab/model", "does not exist"),
        ("sonata.pth", "does not exist"),
        ("./sonata", "does not exist"),
        ("hf://model", "hf://OWNER/NAME"),
        ("hf://lab/../model", "hf://OWNER/NAME"),
    ],
)
def test_a_mistyped_path_never_goes_to_the_hub(hub, capsys, source, message):
    assert message in refusal(capsys, "embed", source, "room.ply", "--out", "x.npz")
    assert message in refusal(capsys, "train", FINETUNE, "--pretrained", source)
    assert hub.requests == []


def test_a_local_model_comes_before_a_name_but_another_folder_does_not(hub, classifier):
    Path("sonata").mkdir()
    with pytest.raises(PcsslError, match="facebook/sonata"):
        Checkpoint.load("sonata")
    apis.export_hub(classifier, "sonata")
    assert torch.equal(embedded("sonata"), embedded(classifier))


def test_the_list_has_each_models_source_and_licence(capsys):
    assert main(["list", "models"]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "sonata  " in line]
    assert all(fact in line for fact in ("facebook/sonata", "CC-BY-NC-4.0", "colour", "72.5"))


def test_objects_small_is_shipped_and_tells_shapes_apart_without_the_hub(hub):
    shapes = ProceduralShapes(train_size=120, max_tilt=0, max_noise=0.005, num_points=1024)
    for row in range(len(shapes)):
        io.write(f"scans/{shapes.classes[shapes.labels[row]]}/{row}.ply", shapes.read(row).points)
    index = apis.embed("objects-small", "scans")
    kinds = np.array([Path(name).parent.name for name in index.ids])
    nearest = KDTree(index.embeddings).query(index.embeddings, 2)[1][:, 1]
    assert (kinds[nearest] == kinds).mean() > 0.85 and hub.requests == []
    assert sum(path.stat().st_size for path in model_files("objects-small")[0].iterdir()) < 5e6


def test_its_config_builds_objects_small():
    config, stored = pcssl.load_config("pointsd/objects_small"), Checkpoint.load("objects-small")
    assert json.loads(json.dumps(config["model"]["backbone"])) == stored.model["backbone"]
    assert config["preprocessing"] == stored.preprocessing


def test_an_encoder_is_exported_without_its_head(classifier, tmp_path):
    folder = apis.export_hub(classifier, tmp_path / "encoder", encoder_only=True)
    assert all(name.startswith("backbone.") for name in Checkpoint.load(folder).state_dict)
    assert torch.equal(embedded(folder), embedded(classifier))
