"""Makes plain or async functions into a robot's MCP server, with the guarantees of fleet's robot protocol."""

from .calls import cancelled, progress, sleep
from .failure import Cancelled, Failure
from .logs import log
from .parameters import between
from .robot import Robot
from .state import Pose, State

__all__ = [
    "Cancelled",
    "Failure",
    "Pose",
    "Robot",
    "State",
    "between",
    "cancelled",
    "log",
    "progress",
    "sleep",
]
