"""Where a run computes, and in what precision."""

import torch

from pcssl.errors import PcsslError, suggest

_DTYPES = {"off": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def training_dtype(amp: str, device: torch.device) -> torch.dtype:
    """The type to autocast to. `auto` takes a reduced one only where the hardware has it."""
    if amp in _DTYPES:
        return _DTYPES[amp]
    if amp != "auto":
        raise PcsslError(f"amp cannot be {amp!r}. {suggest(str(amp), ['auto', *_DTYPES])}")
    if device.type == "cuda":
        return (
            torch.bfloat16
            if torch.cuda.is_bf16_supported(including_emulation=False)
            else torch.float16
        )
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in `dtype`. With float32, this turns an enclosing autocast off."""
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


def current_dtype(device: torch.device) -> torch.dtype:
    """The type that matrix products have at this moment."""
    return (
        torch.get_autocast_dtype(device.type)
        if torch.is_autocast_enabled(device.type)
        else torch.float32
    )
