"""The public exceptions."""

from domains.core.errors import ContractError, InputError

__all__ = ["ContractError", "InputError"]
