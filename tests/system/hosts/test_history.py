"""Each check of the chaos run can fail."""

import pytest

from hosts.device import Heard
from hosts.history import Call, Estop, History


def moved(outcome="ok", begun=1.0, at=1.1, then=(), calls=(), **rest):
    calls, heard = [Call("move", 1, 0.9, outcome, begun), *calls], [Heard(at, "move", 1), *then]
    return History("arm", calls, sorted(heard), **rest)


BROKEN = {
    "Actions run twice": moved(then=[Heard(1.2, "move", 1)]),
    "Actions run late": moved(at=2),
    "Actions run with no record at the hub": moved(begun=None),
    "False *not sent*": moved("not_sent"),
    "False successes": moved(calls=[Call("move", 2, 1, "ok", 1)]),
    "Calls with no answer, or an error": moved("hung"),
    "Stops refused or lost": moved(calls=[Call("halt", 2, 3, "unknown")]),
    "Stops passed by an earlier action": moved(
        calls=[Call("halt", 2, 1.01, "ok")], then=[Heard(1.05, "halt", 2)]
    ),
    "E-stops lost": moved(estops=[Estop(2, 3, 4, set())]),
    "False *stopped*": moved(estops=[Estop(2, 3, 4, {"arm"})], then=[Heard(3.5, "halt", None)]),
    "E-stops with an action in them": moved(
        estops=[Estop(0, 0.5, 4, {"arm"})], then=[Heard(0.2, "halt", None)]
    ),
    "Robots moving past their lease": moved(outages=[(2, 5)], then=[Heard(3.5, "halt", None)]),
    "Actions run by a twin": moved(heard_by_twin=[Heard(1, "move", 3)]),
}


def test_a_sound_history_passes_every_check():
    found = moved(outages=[(2, 5)], then=[Heard(3, "halt", None)]).violations(1, 0.1)
    assert dict(found) == dict.fromkeys(BROKEN, 0)


@pytest.mark.parametrize("check", BROKEN)
def test_a_broken_history_fails_its_check_alone(check):
    assert +BROKEN[check].violations(1, 0.1) == {check: 1}
