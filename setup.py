"""Installs `projects/` and `configs/` as `pcssl.projects` and `pcssl.configs`."""

from pathlib import Path

from setuptools import find_namespace_packages, setup

HERE = Path(__file__).parent


def requirements(name: str) -> list[str]:
    lines = (HERE / "requirements" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def packages(folder: str, name: str) -> list[str]:
    inner = find_namespace_packages(HERE / folder, exclude=["*__pycache__"])
    return [name, *(f"{name}.{package}" for package in inner)]


FOLDERS = {"pcssl": "pcssl", "pcssl.projects": "projects", "pcssl.configs": "configs"}

setup(
    package_dir=FOLDERS,
    packages=[package for name, folder in FOLDERS.items() for package in packages(folder, name)],
    package_data={"": ["*.html", "*.json", "*.md", "*.safetensors", "py.typed"]},
    install_requires=requirements("runtime"),
    extras_require={"test": requirements("tests"), "optional": requirements("optional")},
)
