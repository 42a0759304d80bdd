"""How soon the device must hear a stop, counted from when it is sent."""

from dataclasses import dataclass, replace

from stops.robots import Robot
from stops.ways import CommandLine, Connect, Mqtt, Way

# How long an obstacle lasts that no stop can pass.
OUTAGE = 0.3


@dataclass(frozen=True)
class Bound:
    seconds: float
    reason: str
    # The obstacle is lifted after `OUTAGE`. Any other stays until the device has heard the stop.
    is_outage: bool = False


WITHIN_REACH = Bound(0.1, "A process that can act on the stop is within reach")
FROZEN_PROXY = Bound(1.5, "A frozen reader: the supervisor replaces a frozen proxy within 1 s")
FROZEN_ADAPTER = Bound(
    OUTAGE + 0.1, "A frozen reader: `fleet connect` or `fleet mqtt` is thawed after 300 ms", is_outage=True
)
FROZEN_KIT = Bound(1.5, "A frozen reader: a kit robot that ignores an e-stop for 1 s is replaced")
FROZEN_ROBOT = Bound(
    1.0, "A frozen reader: a robot that is frozen with an ordinary stop unread for 500 ms is replaced"
)
UNREAD_ESTOP = Bound(
    1.0, "A plain server, busy or frozen, is replaced after leaving an e-stop unread for 500 ms"
)
BUSY_SERVER = Bound(
    OUTAGE + 0.1,
    "A busy plain server hears an ordinary stop when it reads again, after 300 ms",
    is_outage=True,
)
ROBOT_RESTART = Bound(OUTAGE + 0.3, "A restart: the robot's next process begins after 300 ms", is_outage=True)
PROXY_RESTART = Bound(0.5, "A restart: the next proxy must start, and take over the socket and the pipes")
CUT_LINK = Bound(
    OUTAGE + 1.5, "A cut link: it returns after 300 ms, and is tried about each second", is_outage=True
)
STALLED_LINK = Bound(OUTAGE + 0.1, "A stalled link to a host: it flows again after 300 ms", is_outage=True)
RELAY_RESTART = Bound(1.5, "A restart: the next relay or NATS server must start, and the host must find it")
FROZEN_RELAY = Bound(
    6.5, "A frozen reader: a relay that is silent for 5 s, or on a hub for a lease, is replaced"
)


def frozen_far_proxy(way: Way, robot: Robot) -> Bound:
    return WITHIN_REACH if way.is_estop else FROZEN_PROXY


def frozen_at_hub(way: Way, robot: Robot) -> Bound:
    return WITHIN_REACH if way.is_estop else FROZEN_RELAY


def within_reach(way: Way, robot: Robot) -> Bound:
    return WITHIN_REACH


def frozen_proxy(way: Way, robot: Robot) -> Bound:
    return WITHIN_REACH if way.sender is CommandLine else FROZEN_PROXY


def with_start_time(bound: Bound, robot: Robot) -> Bound:
    """For a stop that has to wait for the robot's next process."""
    if not robot.start_time:
        return bound
    return replace(
        bound, seconds=bound.seconds + robot.start_time, reason=f"{bound.reason}; Python must start"
    )


def frozen_robot(way: Way, robot: Robot) -> Bound:
    if not way.is_estop:
        return with_start_time(FROZEN_ROBOT, robot)
    return with_start_time(FROZEN_KIT, robot) if robot.is_on_a_kit else UNREAD_ESTOP


def robot_restart(way: Way, robot: Robot) -> Bound:
    return with_start_time(ROBOT_RESTART, robot)


def frozen_connect(way: Way, robot: Robot) -> Bound:
    return FROZEN_ADAPTER if way.sender is Connect else WITHIN_REACH


def frozen_mqtt(way: Way, robot: Robot) -> Bound:
    return FROZEN_ADAPTER if way.sender is Mqtt else WITHIN_REACH


def busy(way: Way, robot: Robot) -> Bound:
    if robot.is_on_a_kit:
        return WITHIN_REACH
    return UNREAD_ESTOP if way.is_estop else BUSY_SERVER


def proxy_restart(way: Way, robot: Robot) -> Bound:
    """The supervisor reaches a kit robot by its lifeline, with no proxy."""
    return WITHIN_REACH if way.sender is CommandLine and robot.is_on_a_kit else PROXY_RESTART
