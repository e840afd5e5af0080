"""What the benchmarks of a few very large scans share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pcssl.checkpoint import DataInfo
from pcssl.errors import PcsslError, require_choice, some
from pcssl.io.finding import FolderContents
from pcssl.runtime.collectives import on_main

from ..auto import ConfigRequest
from ..base import Listing
from ..folder.base import FolderBase, SplitFolder
from ..folder.catalog import Catalog, Entry
from ..folder.index import FolderIndex
from ..folder.parsing import ScanParser
from ..folder.parts import Part
from ..folder.scenes import SceneFolder
from ..layout import report_missing, report_unreadable, require_root
from ..reuse import reused


class ScanBenchmark(SceneFolder):
    """A folder of scans whose names, classes and split are published.

    Training reads cached pieces, as in any folder. The leak guard does not change the split, so
    that scores compare with published ones.
    """

    layout: ClassVar[str]
    # Where the scans lie under the root, unless they lie in the root itself.
    subfolder: ClassVar[str]
    # The name of each labelled scan, with the names that its file may have.
    scan_files: ClassVar[Mapping[str, Sequence[str]]]
    # Those of the codes from 1 on. 0 is no label.
    code_names: ClassVar[Sequence[str]]

    def __init__(
        self,
        root: str | Path,
        test_scans: str | Sequence[str],
        skip_missing: bool,
        **inherited: Any,
    ) -> None:
        root = require_root(root, self.layout)
        self.root = root / self.subfolder if (root / self.subfolder).is_dir() else root
        test_scans = [test_scans] if isinstance(test_scans, str) else test_scans
        for name in test_scans:
            require_choice("dataset.test_scans", name, self.scan_files)
        self.entries = self._find_scans(test_scans, skip_missing)
        # A run reuses the `val` that it has drawn for equal settings, so they name the scans.
        trained_on = [self.root / entry.file for entry in self.entries if entry.split == "train"]
        super().__init__(trained_on, unlabelled=[0], **inherited)

    @classmethod
    def resolve_config(cls, request: ConfigRequest) -> None:
        """A checkpoint changes neither how the files are read nor which are scored."""
        super(FolderBase, cls).resolve_config(request)

    def parser(self) -> ScanParser:
        return ScanParser(self.reader)

    def open(self) -> SplitFolder:
        key = (type(self), self.root, self.parser(), self.entries)
        return reused(key, lambda: on_main(self._read_folder))

    def _read_folder(self) -> SplitFolder:
        catalog = Catalog(self.root, self.entries, FolderContents())
        index = FolderIndex.of(catalog, self.parser(), self.label_reader)
        report_unreadable(self.root, index.bad, len(catalog.entries), skip_bad=False)
        for file in index.files:
            unknown = [str(code) for code in file.info.codes if code > len(self.code_names)]
            if unknown or not file.info.codes:
                fault = f"the labels {some(unknown)}" if unknown else "no labels"
                raise PcsslError(
                    f"{file.path} has {fault}, and the classes are 1 to {len(self.code_names)}. "
                    f"Expected {self.layout}."
                )
        splits = {
            split: [Part(file) for file in index.files if file.split == split]
            for split in ("train", "val", "test")
        }
        return SplitFolder(index, splits, DataInfo())

    def _find_scans(self, test_scans: Sequence[str], skip_missing: bool) -> list[Entry]:
        entries, missing = [], []
        for name, spellings in self.scan_files.items():
            file = next((file for file in spellings if (self.root / file).exists()), None)
            if file is None:
                missing.append(spellings[0])
            else:
                entries.append(Entry(file, split="test" if name in test_scans else "train"))
        report_missing(self.root, missing, len(self.scan_files), self.layout, skip_missing)
        return entries

    def require_parts_in(self, split: str, parts: list[Part]) -> None:
        if not parts:
            raise PcsslError(
                f"{self.root} has no scan for the {split} split. Fetch more, or change "
                "dataset.test_scans."
            )

    def list_split(self, split: str) -> Listing:
        listing = super().list_split(split)
        self.codes = list(range(1, len(self.code_names) + 1))
        return replace(listing, classes=self.code_names)
