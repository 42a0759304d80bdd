"""What was asked of far robots during faults, and the promises that their devices' records must keep."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from hosts.device import Heard


@dataclass
class Call:
    tool: str
    tag: int
    asked: float
    # `ok`, `error`, `not_sent` or `unknown`; `cut` if the hub gave no answer, and `hung` if it took too long.
    outcome: str = "hung"
    # When the hub passed an action on, by its audit.
    begun: float | None = None


@dataclass
class Estop:
    asked: float
    reported: float
    resumed: float
    # The robots that were reported as stopped.
    stopped: set[str]


@dataclass
class History:
    """Of one robot. Times are those of `time.monotonic`."""

    robot: str
    calls: list[Call] = field(default_factory=list)
    heard: list[Heard] = field(default_factory=list)
    heard_by_twin: list[Heard] = field(default_factory=list)
    # The spans in which no lease could be renewed.
    outages: list[tuple[float, float]] = field(default_factory=list)
    estops: list[Estop] = field(default_factory=list)

    def moves(self) -> list[tuple[Heard, Call]]:
        calls = {call.tag: call for call in self.calls}
        return [(it, calls[it.tag]) for it in self.heard if it.word == "move"]

    def first_halt(self, since: float) -> float:
        return next((it.at for it in self.heard if it.word == "halt" and it.at >= since), math.inf)

    def ages(self) -> list[float]:
        """How long each action was on its way from the hub to the device."""
        return [heard.at - call.begun for heard, call in self.moves() if call.begun]

    def overruns(self, lease: float) -> Iterator[float]:
        """For each outage that outlasted the lease, how long after its start the robot was last moving."""
        for start, end in self.outages:
            last_move = max((it.at for it, _ in self.moves() if it.at < end), default=None)
            if end - start > lease and last_move and (rest := self.first_halt(last_move)) > start:
                yield min(rest, end) - start

    def violations(self, lease: float, slack: float) -> Counter[str]:
        runs, moves = Counter(it.tag for it in self.heard if it.word in ("move", "halt")), self.moves()
        actions, stops = ([call for call in self.calls if call.tool == tool] for tool in ("move", "halt"))
        stops_heard = {it.tag: it.at for it in reversed(self.heard) if it.word == "halt"}

        def passes(asked: float, heard_at: float) -> bool:
            return any(call.begun and call.begun < asked and it.at > heard_at for it, call in moves)

        def breaks(estop: Estop) -> bool:
            since = estop.reported if self.robot in estop.stopped else estop.reported + lease / 6 + slack
            return any(since < it.at < estop.resumed for it, _ in moves)

        return Counter(
            {
                "Actions run twice": sum(runs[call.tag] > 1 for call in actions),
                "Actions run late": sum(age > lease / 6 + slack for age in self.ages()),
                "Actions run with no record at the hub": sum(call.begun is None for _, call in moves),
                "False *not sent*": sum(it.outcome == "not_sent" and runs[it.tag] > 0 for it in self.calls),
                "False successes": sum(it.outcome == "ok" and runs[it.tag] == 0 for it in self.calls),
                "Calls with no answer, or an error": sum(
                    it.outcome in ("hung", "error") for it in self.calls
                ),
                "Stops refused or lost": sum(
                    it.outcome == "not_sent"
                    or (it.outcome != "cut" and self.first_halt(it.asked) == math.inf)
                    for it in stops
                ),
                "Stops passed by an earlier action": sum(
                    passes(it.asked, stops_heard.get(it.tag, math.inf)) for it in stops
                ),
                "E-stops lost": sum(self.first_halt(it.asked) == math.inf for it in self.estops),
                "False *stopped*": sum(
                    self.robot in it.stopped and self.first_halt(it.asked) > it.reported for it in self.estops
                ),
                "E-stops with an action in them": sum(map(breaks, self.estops)),
                "Robots moving past their lease": sum(time > lease + slack for time in self.overruns(lease)),
                "Actions run by a twin": sum(it.word == "move" for it in self.heard_by_twin),
            }
        )
