"""The type of a setting that selects a torch device."""

from typing import Annotated

from pydantic import AfterValidator

from domains.core.component import Device


def _validate_device(device: str) -> str:
    if device == "cpu":  # a component may need no torch there
        return device
    try:
        import torch

        torch.zeros(1, device=device).cpu()
    except Exception as error:  # torch raises five different exception types here
        raise ValueError(f"torch cannot use it ({str(error).splitlines()[0]})") from None
    return device


TorchDevice = Annotated[Device, AfterValidator(_validate_device)]
