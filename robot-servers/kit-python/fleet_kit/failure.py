"""Why a call failed, and whether it is safe to repeat."""

from __future__ import annotations

from typing import Literal

Delivery = Literal["not_sent", "unknown", "refused"]


class Failure(Exception):
    """Raise it from a tool. The message gives the cause and the next step, for a model to act on."""

    def __init__(self, message: str, delivery: Delivery = "unknown") -> None:
        super().__init__(message)
        self.delivery = delivery

    @classmethod
    def not_sent(cls, message: str) -> Failure:
        """The command certainly never reached the device."""
        return cls(message, "not_sent")

    @classmethod
    def unknown(cls, message: str) -> Failure:
        """The command may have run, in whole or in part."""
        return cls(message, "unknown")

    @classmethod
    def refused(cls, message: str) -> Failure:
        """The device received the command and rejected it."""
        return cls(message, "refused")


class Cancelled(BaseException):
    """Ends an action that was cancelled or stopped. `except Exception` does not catch it."""


class UsageError(Exception):
    """A mistake in a robot's definition, which is reported before it starts."""
