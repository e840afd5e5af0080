"""Loading weights so that nothing goes missing unnoticed."""

from collections.abc import Collection, Mapping

from torch import Tensor, nn

from pcssl.errors import PcsslError
from pcssl.runtime.cache import fingerprint


def load_strictly(
    module: nn.Module, state: Mapping[str, Tensor], source: str, optional: Collection[str] = ()
) -> None:
    """Load `state`, refusing any mismatch but the presence or absence of `optional` tensors.

    Args:
        optional: Names, or prefixes that end in a dot.
    """
    expected = module.state_dict()
    parts = tuple(name for name in optional if name.endswith("."))
    optional = {*optional, *(key for key in (*expected, *state) if key.startswith(parts))}
    of_any_length = {
        f"{path}.{name}".lstrip(".")
        for path, part in module.named_modules()
        for name in getattr(part, "sized_by_data", ())
    }

    def fits(key: str) -> bool:
        first = int(key in of_any_length)
        shape, wanted = state[key].shape, expected[key].shape
        return len(shape) == len(wanted) and shape[first:] == wanted[first:]

    faults = {
        "missing": [key for key in expected if key not in state and key not in optional],
        "unexpected": [key for key in state if key not in expected and key not in optional],
        "of another shape": [
            f"{key} is {list(state[key].shape)}, not {list(expected[key].shape)}"
            for key in expected
            if key in state and not fits(key)
        ],
        "of another type": [
            f"{key} is {state[key].dtype}"
            for key in expected
            if key in state
            and expected[key].is_floating_point()
            and not state[key].is_floating_point()
        ],
    }
    if problems := [f"{len(keys)} {kind} ({keys[0]})" for kind, keys in faults.items() if keys]:
        raise PcsslError(
            f"The tensors of {source} do not fit {type(module).__name__}: {'; '.join(problems)}. "
            "Use the model.backbone settings that the weights were trained with, or another "
            "checkpoint (--pretrained)."
        )
    module.load_state_dict({key: state[key] for key in expected if key in state}, strict=False)


def weights_fingerprint(state: Mapping[str, Tensor]) -> str:
    """A short digest of the tensors. Stored embeddings and run folders hold it."""
    return fingerprint(*(state[name] for name in sorted(state)))[:16]
