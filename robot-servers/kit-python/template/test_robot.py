from robot import robot, stop, turn


def test_the_joint_turns_and_stays_there():
    with robot.simulation():
        assert turn(10) == stop() == {"angle": 10, "moving": False}
