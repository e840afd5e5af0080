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
    monkeypatch.setattr(registry, "PROJECTS_DIR", checkout / "projects")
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
    monkeypatch.setattr(registry, "PROJECTS_DIR", checkout / "projects")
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
