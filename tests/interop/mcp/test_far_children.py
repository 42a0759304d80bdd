"""The tests of `test_children.py` that a link between computers could break, with the child on a host."""

from contextlib import ExitStack

import pytest
from test_children import (  # noqa: F401
    fleet,
    test_a_cancellation_ends_only_its_own_call,
    test_each_client_has_its_own_log_level,
    test_progress_goes_to_its_own_caller,
    test_relayed_requests_reach_one_caller_at_a_time,
    test_tools_resources_prompts_and_completion,
    test_two_input_requests_at_once_each_get_their_own_answer,
    test_updates_go_to_their_subscribers_and_list_changes_to_all,
    url,
)

from hosts.lab import Lab
from peers import CHILDREN


@pytest.fixture(scope="module")
def fleet_of(tmp_path_factory):
    """Gives the hub of a host that runs one child with these settings."""
    labs = {}

    def fleet_of(child: str, **settings):
        key = (child, *settings.items())
        if key not in labs:
            lab = labs[key] = stack.enter_context(Lab(tmp_path_factory.mktemp(child), "30s"))
            lab.hub.start()
            lab.add_host("pi", {"child": {"command": CHILDREN[child](), **settings}})
            lab.await_ready("child")
        return labs[key].hub

    with ExitStack() as stack:
        yield fleet_of


@pytest.fixture(params=["py-mcp1", "py-mcp2"])
def child(request) -> str:
    return request.param
