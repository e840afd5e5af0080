"""Loading weights so that nothing goes missing unnoticed."""

from collections.abc import Collection, Mapping

from torch import Tensor, nn

from pcssl.errors import PcsslError
from pcssl.runtime.cache import fingerprint


def load_strictly(
    module: nn.Module, state: Mapping[str, Tensor], source: str, optional: Collection[str] = ()
) -> None:
    """Load `state`, refusing any mismatch but the presence or absence of `optional` tensors."""
    own = module.state_dict()
    faults = {
        "missing": [key for key in own if key not in state and key not in optional],
        "unexpected": [key for key in state if key not in own and key not in optional],
        "of another shape": [
            f"{key} is {list(state[key].shape)}, not {list(own[key].shape)}"
            for key in own
            if key in state and state[key].shape != own[key].shape
        ],
        "of another type": [
            f"{key} is {state[key].dtype}"
            for key in own
            if key in state and own[key].is_floating_point() and not state[key].is_floating_point()
        ],
    }
    if found := [f"{len(keys)} {kind} ({keys[0]})" for kind, keys in faults.items() if keys]:
        raise PcsslError(
            f"The tensors of {source} do not fit {type(module).__name__}: {'; '.join(found)}. "
            "Use the model.backbone settings that the weights were trained with, or another "
            "checkpoint (--pretrained)."
        )
    module.load_state_dict({key: state[key] for key in own if key in state}, strict=False)


def weights_fingerprint(state: Mapping[str, Tensor]) -> str:
    """A short digest of the tensors. Stored embeddings and run folders hold it."""
    return fingerprint(*(state[name] for name in sorted(state)))[:16]
