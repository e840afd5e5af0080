"""Finding a model by its name, or by its repository on the Hugging Face Hub."""

import os
import re
from pathlib import Path

from pcssl.errors import PcsslError, first_line, suggest
from pcssl.runtime.cache import cache_dir

from .catalog import KNOWN_MODELS
from .folders import CONFIG, WEIGHTS

# One slash too, since a `Path` keeps only one of two.
_PREFIX = re.compile("hf://?")
_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*(?:/\w[\w.-]*)*))?")


def is_model_name(source: str | Path) -> bool:
    """Whether it is a known name or `hf://…`. A model of that name in this folder comes first."""
    is_local = os.path.isfile(source) or os.path.isfile(Path(source, WEIGHTS))
    return bool(_PREFIX.match(str(source))) or (str(source) in KNOWN_MODELS and not is_local)


def refuse_unknown_name(source: str | Path) -> None:
    """For a bare word that names no file."""
    if re.fullmatch(r"[\w-]+", str(source)) and not os.path.lexists(source):
        raise PcsslError(
            f"{source} is no file, and no model that pcssl knows. "
            f"{suggest(str(source), KNOWN_MODELS)} For more, run pcssl list models."
        )


def model_files(name: str) -> list[Path]:
    """For a model's name: its folder, or its published file and any head. Downloads them once."""
    if model := KNOWN_MODELS.get(name):
        if model.repository is None:
            return [Path(__file__).parent / model.file]
        files = filter(None, (model.file, model.head))
        return [_download(model.repository, model.revision, file) for file in files]
    parts = _REPOSITORY.fullmatch(_PREFIX.sub("", name, count=1))
    if parts is None:
        raise PcsslError(f"{name} names no repository. Write hf://OWNER/NAME, or add @REVISION.")
    repository, revision = parts.groups()
    folder = _download(repository, revision, CONFIG).parent
    if not (folder / WEIGHTS).is_file():
        is_snapshot = folder.parent.name == "snapshots"  # whose name is the commit's
        weights = _download(repository, folder.name if is_snapshot else revision, WEIGHTS)
        if weights.parent != folder:
            raise PcsslError(f"{folder} has {CONFIG} alone. Put {WEIGHTS} beside it.")
    return [folder]


def _download(repository: str, revision: str | None, file: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, hf_hub_url

    by_hand = cache_dir() / "models" / repository / (revision or "main") / file
    if by_hand.is_file():
        return by_hand
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        raise PcsslError(
            f"The hub cannot be reached, and {file} of {repository} is not in its cache. Fetch "
            f"{hf_hub_url(repository, file, revision=revision)} elsewhere, and put it at {by_hand}"
        ) from error
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise PcsslError(
            f"The hub does not give {file} of {repository} at {revision or 'main'} "
            f"({first_line(error)}). Check the name, and for a private repository set HF_TOKEN."
        ) from error
