import runpy
from email import message_from_string

import pytest
from support import ROOT

CHECK = runpy.run_path(str(ROOT / ".ci" / "check_licenses.py"))


def test_a_gpl_requirement_is_found_and_the_package_imports_none():
    assert CHECK["copyleft_packages"](["numpy", "plyfile", "scipy"]) == ["plyfile"]
    sources = [*(ROOT / "pcssl").rglob("*.py"), *(ROOT / "projects").rglob("*.py")]
    assert not [path for path in sources if "plyfile" in path.read_text("utf-8")]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("License-Expression: AGPL-3.0-only", True),
        ("License-Expression: MIT AND GPL-2.0-or-later", True),
        ("License-Expression: MIT OR GPL-2.0-or-later", False),
        ("License-Expression: LGPL-3.0-only", False),
        ("License: GPLv3", True),
        ("License: GNU GENERAL PUBLIC LICENSE", True),
        ("License: BSD\n        It bundles a library under the GPL", False),
        ("Classifier: License :: OSI Approved :: GNU Affero General Public License v3", True),
        ("Classifier: License :: OSI Approved :: GNU Lesser General Public License (LGPL)", False),
    ],
)
def test_licences_are_told_by_any_of_their_fields(fields, expected):
    assert CHECK["is_copyleft"](message_from_string(fields)) is expected
