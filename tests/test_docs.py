"""The manual stays true to the code."""

import re
import runpy
import shlex
import tomllib

from support import ROOT

from pcssl import apis, cli
from pcssl.engine.config.loading import find_config
from pcssl.registry import MODELS

PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("projects/**/README.md")]


def test_the_architecture_lists_the_layers_of_the_import_contract():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    listed = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert [*listed, "projects | __main__"] == contracts["contracts"][0]["layers"][::-1]


def test_the_api_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs/build_api.py"))["pages"]()
    stored = {path.name: path.read_text("utf-8") for path in (ROOT / "docs/api").iterdir()}
    assert stored == pages, "Run make docs."


def test_every_listed_backbone_is_in_the_manual():
    manual, listed = (ROOT / "docs/backbones.md").read_text("utf-8"), apis.shipped("backbones")
    shipped = {name for name in listed["backbones"] if MODELS.get(name).__module__[:6] == "pcssl."}
    assert set(re.findall(r"(?m)^\| `([A-Z]\w+)` \|", manual)) == shipped


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (name or page.name)
            text = target.read_text("utf-8") if anchor and target.exists() else ""
            headings = [
                re.sub(r"[^\w -]", "", e) for e in re.findall(r"(?m)^#+ (.*)", text.lower())
            ]
            if not target.exists() or anchor not in ["", *(e.replace(" ", "-") for e in headings)]:
                broken.append(f"{page.relative_to(ROOT)}: {name}#{anchor}")
    assert broken == []


def test_every_command_parses_and_names_a_shipped_config():
    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    text = "".join(re.findall(r"(?s)```bash\n(.*?)```", text))
    # Lines with brackets or an ellipsis show a command's form.
    commands = [e for e in re.findall(r"(?m)^pcssl ([a-z]+ .*)", text) if not re.search(r"\[|…", e)]
    for command in commands:
        args = cli.build_parser().parse_args(shlex.split(command, comments=True))
        if re.fullmatch(r"(?!mine/)\w+/\w+", getattr(args, "config", "")):
            assert find_config(args.config).is_file()
    assert len(commands) > 60
