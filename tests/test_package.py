import shutil

import pytest
from support import ROOT, python


@pytest.fixture
def checkout(tmp_path):
    for folder in ("pcssl", "projects", "configs", "requirements", ".ci"):
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def add_project(checkout, source):
    (checkout / "projects" / "other").mkdir()
    (checkout / "projects" / "other" / "__init__.py").write_text(source)


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "pcssl", "train", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--cfg-options" in result.stdout and "pcssl.cli" in imported
    assert not imported & {"torch", "numpy", "mmengine"}


@pytest.mark.parametrize(
    "command",
    ["list", "cache", "compare RUN", "train pointsd/quickstart --cfg-options epochs=3", "test x y"],
)
def test_these_commands_answer_without_torch(command, tiny_run):
    arguments = [tiny_run if word == "RUN" else word for word in command.split()]
    result = python("-X", "importtime", "-m", "pcssl", *arguments)
    assert result.stdout or "pcssl: error:" in result.stderr
    assert "torch" not in {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_embedding_imports_no_heavy_library_that_it_does_not_use(tmp_path):
    (tmp_path / "a.xyz").write_text("0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 1 1\n")
    command = "embed", "objects-small", tmp_path / "a.xyz", "--out", tmp_path / "a.npz"
    result = python("-X", "importtime", "-m", "pcssl", *command)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    heavy = {"timm", "transformers", "torch._dynamo", "sympy", "matplotlib", "sklearn", "pandas"}
    assert result.returncode == 0 and not imported & heavy


def test_the_list_names_the_registered_classes():
    from pcssl import apis
    from pcssl.datasets import PointDataset
    from pcssl.registry import DATASETS

    listed = python("-m", "pcssl", "list", "datasets").stdout.splitlines()[1:]
    assert all(issubclass(DATASETS.get(line.split()[0]), PointDataset) for line in listed)
    shipped = [n for n, cls in DATASETS.module_dict.items() if cls.__module__.startswith("pcssl.")]
    assert sorted(shipped) == [line.split()[0] for line in listed]
    assert set(shipped) <= apis.shipped("datasets")["datasets"].keys()


def test_the_schema_knows_the_settings_of_mmengines_log_processor():
    from mmengine.runner import LogProcessor

    from pcssl.engine.config.schema import PLAIN_PARTS
    from pcssl.settings import settings_of

    assert PLAIN_PARTS["log_processor"].keys() == {"type", *settings_of(LogProcessor)}


def test_a_project_is_imported_when_named_and_a_broken_one_harms_no_other(checkout):
    add_project(checkout, "raise RuntimeError")
    program = (
        "import sys; from pcssl.registry import MODELS; MODELS.get('PointTransformer');"
        "print('pcssl.projects.pointsd' in sys.modules, MODELS.get('Mixing').__module__, "
        "MODELS.get('Absent'))"
    )
    assert python("-c", program, cwd=checkout).stdout.split() == [
        "False",
        "pcssl.projects.pointsd.mixing",
        "None",
    ]


def test_a_name_that_two_projects_register_is_refused(checkout, monkeypatch):
    from pcssl import registry

    add_project(checkout, "@MODELS.register_module()\nclass CutDirection: ...")
    for module in ("settings.declarations", "apis.runs.listing"):
        monkeypatch.setattr(f"pcssl.{module}.PROJECTS_DIR", checkout / "projects")
    monkeypatch.delitem(registry.MODELS.module_dict, "CutDirection", raising=False)
    with pytest.raises(registry.PcsslError, match="example and other each register a CutDirection"):
        registry.MODELS.get("CutDirection")


def test_classes_are_found_however_their_registration_is_written(checkout, monkeypatch):
    from pcssl import apis, registry

    add_project(
        checkout,
        """
@MODELS.register_module(name="Renamed")
class Heir(Parent):
    'An heir.'

@registry.MODELS.register_module(force=True)  # a comment

@dataclass(
    eq=False,
)
class Parent(Mixin, backbones.PointNet): ...

@MODELS.register_module(["First", "Second"])
def factory(): ...

class Late: ...
MODELS.register_module(module=Late)

# @MODELS.register_module()
class Commented: ...
TEXT = '''
@MODELS.register_module()
class Quoted: ...
'''
""",
    )
    (checkout / "projects/other/broken.py").write_text("@MODELS.register_module(\n")
    for module in ("settings.declarations", "apis.runs.listing"):
        monkeypatch.setattr(f"pcssl.{module}.PROJECTS_DIR", checkout / "projects")
    names = {item.name for item in registry.project_declarations() if item.project == "other"}
    assert names == {"Renamed", "Parent", "First", "Second", "Late"}
    backbones = apis.shipped("backbones")["backbones"]
    assert backbones["Renamed"] == "An heir." and names & backbones.keys() == {"Renamed", "Parent"}


def test_the_import_linter_sees_projects(checkout):
    add_project(checkout, "from pcssl.projects.pointsd import mixing")
    (checkout / "pcssl" / "ops" / "planted.py").write_text("import pcssl.projects.pointsd")
    result = python(checkout / ".ci" / "lint_imports.py")
    assert result.returncode == 1
    assert "pcssl.projects.other -> pcssl.projects.pointsd.mixing" in result.stdout
    assert "pcssl.ops.planted -> pcssl.projects.pointsd" in result.stdout
