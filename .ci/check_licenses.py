"""Fails if pcssl needs a package under the GPL or AGPL to run, directly or through another."""

import re
import sys
from collections.abc import Iterable
from importlib.metadata import PackageMetadata, metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

RUNTIME = Path(__file__).parents[1] / "requirements" / "runtime.txt"
_COPYLEFT = re.compile(r"(?<![A-Za-z])A?GPL|GNU (Affero )?General Public", re.IGNORECASE)


def is_copyleft(package: PackageMetadata) -> bool:
    """True if every licence that the package offers is the GPL or AGPL."""
    classifiers = [c for c in package.get_all("Classifier") or () if c.startswith("License ::")]
    # The rest of a licence's text may quote those of bundled libraries.
    title = (package.get("License") or "").strip().partition("\n")[0]
    if expression := package.get("License-Expression"):
        choices = expression.split(" OR ")
    else:
        choices = [c for c in classifiers if c != "License :: OSI Approved"] or [title]
    # GCC's runtime libraries, which many wheels bundle, put no terms on their users.
    choices = [re.sub(r"\S+ WITH GCC-exception\S*", "", choice) for choice in choices]
    return all(_COPYLEFT.search(choice) for choice in choices)


def copyleft_packages(requirements: Iterable[str]) -> list[str]:
    """Among the installed packages that these requirements pull in."""
    pending = [(Requirement(line), "") for line in requirements]
    seen: set[tuple[str, str]] = set()
    while pending:
        requirement, parent_extra = pending.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": parent_extra}):
            continue
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = metadata(name).get_all("Requires-Dist") or ()
                pending += [(Requirement(line), extra) for line in needs]
    return sorted({name for name, _ in seen if is_copyleft(metadata(name))})


if __name__ == "__main__":
    lines = RUNTIME.read_text(encoding="utf-8").splitlines()
    if names := copyleft_packages(line for line in lines if line and not line.startswith("#")):
        sys.exit(f"pcssl is under Apache-2.0, and must not need these to run: {', '.join(names)}")
    print("No run-time dependency is under the GPL or AGPL.")
