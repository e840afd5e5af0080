"""Where a run computes and in what precision, and copies that do not wait for a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pcssl.errors import require_choice

_DTYPES = {"off": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def runs_ahead(device: torch.device) -> bool:
    """Whether the host only queues the device's work, so that reading a result makes it wait."""
    return device.type != "cpu"


def send(values: Any, device: torch.device | str, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor, array or list on `device`. A plain copy to a GPU waits for all that is queued."""
    if torch.compiler.is_compiling():
        return torch.as_tensor(values, dtype=dtype, device=device)
    tensor = torch.as_tensor(values, dtype=dtype)
    kind = torch.device(device).type
    if tensor.is_cpu and kind == "cuda":
        assert not torch.cuda.is_current_stream_capturing(), "a CUDA graph would replay this value"
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=kind in ("cuda", "meta"))


def fetch(values: Tensor) -> Callable[[], list[float]]:
    """Start a copy to the host. The function returned gives it, and waits for no later work."""
    if not values.is_cuda:
        return values.tolist
    copy, arrived = values.to("cpu", non_blocking=True), torch.cuda.Event()
    arrived.record()

    def read() -> list[float]:
        arrived.synchronize()
        return copy.tolist()

    return read


def resolve_amp(amp: str, device: torch.device) -> str:
    """`off`, `bf16` or `fp16`. `auto` takes a reduced precision only where the hardware has it."""
    require_choice("amp", amp, ["auto", *_DTYPES])
    if amp != "auto":
        return amp
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "off"


def training_dtype(amp: str, device: torch.device) -> torch.dtype:
    """The type to autocast to."""
    return _DTYPES[resolve_amp(amp, device)]


def precision_name(amp: str) -> str:
    """`float32`, `bfloat16` or `float16`, on this machine."""
    return str(training_dtype(amp, default_device())).removeprefix("torch.")


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in `dtype`. With float32, this turns an enclosing autocast off."""
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


def current_dtype(device: torch.device) -> torch.dtype:
    """The type that matrix products have at this moment."""
    is_enabled = torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_enabled else torch.float32
