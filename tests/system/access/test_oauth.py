"""The code flow with the real SDK clients, and what its tokens are good for."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from access.oauth import (
    REDIRECT,
    App,
    Page,
    browser_with,
    error_of,
    granted,
    is_dead_end,
    query_of,
    register,
    submit,
    with_oauth,
)
from access.web import call, fetch, post_form, rpc, tool_names
from harness import configured, wait_until
from peers import sdk_clients

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
SERVER_METADATA = "/.well-known/oauth-authorization-server"


@pytest.fixture
def fleet(tmp_path):
    with configured(tmp_path, with_oauth()) as fleet:
        yield fleet


@pytest.fixture
def key(fleet) -> str:
    return fleet.add_key("ann")


@pytest.fixture
def base(fleet, key) -> str:
    fleet.up()
    return fleet.status()["url"]


@pytest.fixture
def app(base) -> App:
    return App(base)


def reconfigure(fleet, config: dict):
    fleet.configure(config)
    fleet.run("reload")


def status_at(url: str, tokens: dict) -> int:
    return rpc(url, tokens["access_token"]).status


@sdk_clients
@pytest.mark.parametrize(("path", "tool"), [("/a/mcp", "fakerover_move"), ("/mcp", "a_move")])
def test_a_real_client_signs_in_and_drives(fleet, base, key, connect, path, tool):
    user = connect(base + path, browser=browser_with(key))
    assert user.call(tool, direction="forward")["structuredContent"]["status"] == "ok"
    assert fleet.callers_of("fakerover_move") == [("ann", "operator")]


@sdk_clients
def test_a_real_client_refreshes_without_the_browser(fleet, base, key, app, connect):
    reconfigure(fleet, with_oauth(token_lifetime="3s"))
    user = connect(f"{base}/a/mcp", browser=browser_with(key))
    user.call("fakerover_is_online")
    later = app.sign_in(key)
    wait_until(lambda: status_at(f"{base}/a/mcp", later) == 401, "a token issued later has expired")
    user.call("fakerover_is_online")
    assert len(user.heard("sign_in")) == 1


@pytest.mark.alone
@pytest.mark.parametrize("client", ["npm-sdk", "npm-client-auto"])
def test_calls_at_once_may_each_refresh(fleet, base, key, app, connect):
    reconfigure(fleet, with_oauth(token_lifetime="3s"))
    user = connect(f"{base}/a/mcp", browser=browser_with(key))
    for _ in range(2):
        later = app.sign_in(key)
        wait_until(lambda later=later: status_at(f"{base}/a/mcp", later) == 401, "the token has expired")
        calls = [user.begin("fakerover_is_online") for _ in range(2)]
        assert [it.wait()["structuredContent"] for it in calls] == [{"online": True}] * 2
    user.call("fakerover_move", direction="stop")
    assert len(user.heard("sign_in")) == 1


def test_the_previous_refresh_token_gives_the_current_one_again(base, app, key):
    first = app.sign_in(key)
    second, again = granted(app.refresh(first)), granted(app.refresh(first))
    assert second["refresh_token"] == again["refresh_token"]
    assert [status_at(f"{base}/a/mcp", tokens) for tokens in (second, again)] == [200, 200]


def test_a_refusal_leads_to_the_metadata(base):
    refusal = rpc(f"{base}/a/mcp", None)
    assert refusal.status == 401
    assert (
        refusal.headers["WWW-Authenticate"] == f'Bearer resource_metadata="{base}{RESOURCE_METADATA}/a/mcp"'
    )
    assert rpc(f"{base}/a/mcp", "fleet_wrong").text == refusal.text

    for path in ["", "/a/mcp", "/mcp"]:
        resource = fetch(base + RESOURCE_METADATA + path).json()
        assert resource["resource"].rstrip("/") == base + path
        assert resource["authorization_servers"] == [base]

    server = fetch(base + SERVER_METADATA).json()
    expected = {
        "issuer": base,
        "authorization_endpoint": f"{base}/fleet/oauth/authorize",
        "token_endpoint": f"{base}/fleet/oauth/token",
        "registration_endpoint": f"{base}/fleet/oauth/register",
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }
    assert {name: server.get(name) for name in expected} == expected
    assert "none" in server["token_endpoint_auth_methods_supported"]


def test_the_metadata_does_not_tell_which_robots_exist(base):
    assert len({fetch(f"{base}{RESOURCE_METADATA}/{name}/mcp").status for name in ["a", "absent"]}) == 1


def test_the_issuer_is_the_public_url(fleet, base):
    public = "https://robots.example"
    reconfigure(fleet, with_oauth() | {"public_url": public})
    assert fetch(base + SERVER_METADATA).json()["issuer"] == public
    assert f'"{public}{RESOURCE_METADATA}/a/mcp"' in rpc(f"{base}/a/mcp", None).headers["WWW-Authenticate"]


def test_turned_off_it_offers_nothing_and_honours_no_token(fleet, base, key, app):
    tokens = app.sign_in(key)
    reconfigure(fleet, with_oauth(enabled=False))
    for path in [RESOURCE_METADATA, f"{RESOURCE_METADATA}/a/mcp", SERVER_METADATA]:
        assert fetch(base + path).status == 404
    assert rpc(f"{base}/a/mcp", None).headers["WWW-Authenticate"] == "Bearer"
    assert register(base).status in (401, 404)
    assert status_at(f"{base}/a/mcp", tokens) == 401


def test_the_consent_page_names_the_client_and_cannot_be_framed_or_scripted(base):
    name = '<script>alert("x")</script> & co'
    response = App(base, client_name=name).consent_page(state='"><script>')
    page = Page(response)
    assert name in page.text
    assert "client.example" in page.text
    assert page.all("script") == []
    policy = response.headers.get("Content-Security-Policy", "")
    assert response.headers["X-Frame-Options"] == "DENY" or "frame-ancestors 'none'" in policy


def test_allowing_returns_a_code_the_state_and_the_issuer(base, key):
    app = App(base, redirect_uris=[f"{REDIRECT}?tenant=7"])
    back = app.decide(key)
    assert back.status == 303
    assert back.headers["Location"].startswith(f"{REDIRECT}?")
    query = query_of(back)
    response = app.exchange(query.pop("code"))
    assert query == {"tenant": "7", "state": "a b&c=d", "iss": base}
    tokens = granted(response)
    assert (tokens["token_type"].lower(), tokens["expires_in"]) == ("bearer", 3600)
    assert "no-store" in response.headers["Cache-Control"]
    assert key not in back.headers["Location"] + response.text


def test_denying_needs_no_key_and_gives_no_code(app):
    query = query_of(app.decide("", "deny"))
    assert (query["error"], query["state"], query.get("code")) == ("access_denied", "a b&c=d", None)


def test_a_wrong_key_may_be_corrected(app, key):
    again = app.decide("fleet_mistyped")
    assert (again.status, again.headers["Location"]) == (401, None)
    assert "fleet_mistyped" not in again.text
    granted(app.exchange(query_of(submit(app.authorize_url(), again, key))["code"]))


def test_a_token_cannot_stand_in_for_a_key_or_for_another_kind_of_token(base, app, key):
    tokens = app.sign_in(key)
    assert app.decide(tokens["access_token"]).status == 401
    assert error_of(app.refresh(tokens, refresh_token=tokens["access_token"])) == "invalid_grant"
    for other in [tokens["refresh_token"], app.code(key), app.id]:
        assert rpc(f"{base}/a/mcp", other).status == 401


def test_guessing_keys_on_the_consent_page_is_slowed_and_a_valid_caller_is_not(base, app, key):
    url, page = app.authorize_url(), app.consent_page()
    with ThreadPoolExecutor(80) as pool:
        guesses = pool.map(lambda number: submit(url, page, f"fleet_{number}").status, range(80))
        assert rpc(f"{base}/a/mcp", key).status == 200
        assert submit(url, page, key).status == 303
        assert set(guesses) == {401, 429}


def test_a_made_up_consent_request_is_refused(base, key):
    fields = {"request": "made-up", "key": key, "decision": "allow"}
    assert is_dead_end(post_form(f"{base}/fleet/oauth/authorize", fields))


def test_an_unknown_client_or_redirect_is_never_redirected_to(app):
    assert is_dead_end(app.consent_page(client_id="nobody"))
    for other in ["https://other.example/back", f"{REDIRECT}/more", f"{REDIRECT}?x=1", f"{REDIRECT}x"]:
        assert is_dead_end(app.consent_page(redirect_uri=other)), other


def refusal_of(response) -> str:
    """Once the client and its redirect are known, an error may be shown or sent back."""
    return response.text if is_dead_end(response) else query_of(response)["error"]


@pytest.mark.parametrize(
    "changes",
    [
        {"code_challenge": None, "code_challenge_method": None},
        {"code_challenge_method": "plain"},
        {"code_challenge_method": None},
        {"response_type": "token"},
    ],
    ids=["no-pkce", "plain", "implied-plain", "implicit"],
)
def test_only_the_code_flow_with_s256_is_offered(app, changes):
    assert refusal_of(app.consent_page(**changes))


def test_a_reused_code_ends_the_grant(base, app, key):
    code = app.code(key)
    tokens, unrelated = granted(app.exchange(code)), app.sign_in(key)
    assert status_at(f"{base}/a/mcp", tokens) == 200
    assert error_of(app.exchange(code)) == "invalid_grant"
    assert status_at(f"{base}/a/mcp", tokens) == 401
    assert error_of(app.refresh(tokens)) == "invalid_grant"
    assert status_at(f"{base}/a/mcp", unrelated) == 200


def test_a_code_is_only_for_its_verifier_redirect_and_client(base, key):
    second = "https://client.example/second"
    app = App(base, redirect_uris=[REDIRECT, second])
    for changes in [
        {"code_verifier": "w" * 64},
        {"redirect_uri": second},
        {"client_id": App(base, client_name="Other").id},
    ]:
        assert error_of(app.exchange(app.code(key), **changes)) == "invalid_grant", changes
    assert error_of(app.exchange(app.code(key), code_verifier=None)) in ("invalid_request", "invalid_grant")
    assert error_of(app.exchange("made-up")) == "invalid_grant"
    assert error_of(app.token_request({"grant_type": "client_credentials"})) == "unsupported_grant_type"


def test_refresh_tokens_rotate_and_reusing_one_ends_the_grant(base, app, key):
    first = app.sign_in(key)
    second = granted(app.refresh(first))
    third = granted(app.refresh(second))
    assert len({tokens["refresh_token"] for tokens in (first, second, third)}) == 3
    assert status_at(f"{base}/a/mcp", third) == 200
    assert error_of(app.refresh(first)) == "invalid_grant"
    assert status_at(f"{base}/a/mcp", third) == 401
    assert error_of(app.refresh(third)) == "invalid_grant"


def test_a_refresh_token_is_only_for_its_client(base, app, key):
    assert error_of(App(base, client_name="Other").refresh(app.sign_in(key))) == "invalid_grant"


def test_a_token_expires(fleet, base, app, key):
    reconfigure(fleet, with_oauth(token_lifetime="2s"))
    tokens = app.sign_in(key)
    assert (tokens["expires_in"], status_at(f"{base}/a/mcp", tokens)) == (2, 200)
    wait_until(lambda: status_at(f"{base}/a/mcp", tokens) == 401, "the token expires")
    assert status_at(f"{base}/a/mcp", granted(app.refresh(tokens))) == 200


def test_a_token_is_for_the_resource_that_was_asked_for(base, app, key):
    paths = ["/a/mcp", "/b/mcp", "/mcp", "/fleet/mcp"]
    narrow = app.sign_in(key, f"{base}/a/mcp")
    for tokens in [narrow, granted(app.refresh(narrow))]:
        assert [status_at(base + path, tokens) for path in paths] == [200, 401, 401, 401]
    for root in [base, f"{base}/"]:
        wide = app.sign_in(key, root)
        assert [status_at(base + path, wide) for path in paths] == [200] * 4


def test_the_resource_cannot_be_changed_after_consent(base, app, key):
    allowed = f"{base}/a/mcp"
    for other in [f"{base}/b/mcp", base]:
        assert error_of(app.exchange(app.code(key, resource=allowed), resource=other)) == "invalid_target"
        assert error_of(app.refresh(app.sign_in(key, allowed), resource=other)) == "invalid_target"


def test_a_resource_of_another_origin_is_refused(base, app):
    for other in ["https://other.example/a/mcp", f"{base}0/a/mcp", f"{base}@other.example/a/mcp"]:
        assert "invalid_target" in refusal_of(app.consent_page(resource=other)), other


def test_another_fleet_honours_nothing_even_at_the_same_address(tmp_path, fleet, base, app, key):
    tokens, code = app.sign_in(key), app.code(key)
    fleet.down()
    with configured(tmp_path / "other", with_oauth()) as other:
        other.add_key("ann")
        other.up(port=urlsplit(base).port)
        assert status_at(f"{base}/a/mcp", tokens) == 401
        for response in [app.refresh(tokens), app.exchange(code)]:
            assert error_of(response) in ("invalid_grant", "invalid_client")


def test_an_admins_token_is_only_an_operator(fleet, base, app, key):
    admin, url = fleet.add_key("root", "admin"), f"{base}/fleet/mcp"
    token = app.sign_in(admin)["access_token"]
    assert "fleet_stop_robot" in tool_names(url, admin) - tool_names(url, token)
    assert tool_names(url, token) == tool_names(url, key)
    assert call(url, token, "fleet_stop_robot", robot="a", name="a")["isError"]
    assert fleet.robot("a")["state"] == "ready"


def test_a_viewers_token_cannot_act(fleet, base, app):
    token = app.sign_in(fleet.add_key("guest", "viewer"))["access_token"]
    assert not call(f"{base}/a/mcp", token, "fakerover_is_online").get("isError")
    refused = call(f"{base}/a/mcp", token, "fakerover_move", direction="forward")
    assert refused["_meta"]["fleet/delivery"] == "not_sent"


def test_a_token_keeps_the_scope_of_its_key(fleet, base, app):
    scoped = fleet.add_key("probe", "operator", "--robots", "a", "--tools", "*_is_online")
    token = app.sign_in(scoped)["access_token"]
    names = tool_names(f"{base}/mcp", token)
    assert names == tool_names(f"{base}/mcp", scoped)
    assert names & {"a_is_online", "a_get_temperature_humidity", "b_is_online"} == {"a_is_online"}
    assert call(f"{base}/mcp", token, "b_is_online")["isError"]


def test_everything_dies_with_the_key_even_if_its_name_is_used_again(fleet, base, app, key):
    tokens, code = app.sign_in(key), app.code(key)
    fleet.run("key", "revoke", "ann")
    assert status_at(f"{base}/a/mcp", tokens) == 401
    fleet.add_key("ann")
    assert status_at(f"{base}/a/mcp", tokens) == 401
    assert error_of(app.refresh(tokens)) == "invalid_grant"
    assert error_of(app.exchange(code)) == "invalid_grant"
    assert app.decide(key).status == 401


@pytest.mark.parametrize("whole", [False, True], ids=["proxy", "fleet"])
def test_grants_and_their_ends_outlive_a_restart(fleet, base, app, key, whole):
    code = app.code(key)
    kept, ended = granted(app.exchange(code)), app.sign_in(key)
    successor = granted(app.refresh(granted(app.refresh(ended))))
    error_of(app.refresh(ended))
    if whole:
        fleet.down()
        fleet.up(port=urlsplit(base).port)
    else:
        fleet.kill_proxy()
    assert [status_at(f"{base}/a/mcp", tokens) for tokens in (kept, successor)] == [200, 401]
    granted(app.refresh(kept))
    assert error_of(app.refresh(successor)) == "invalid_grant"
    assert error_of(app.exchange(code)) == "invalid_grant"
    app.sign_in(key)


def test_no_secret_is_written_down(fleet, base, app, key):
    code = app.code(key)
    tokens = granted(app.exchange(code))
    call(f"{base}/a/mcp", tokens["access_token"], "fakerover_move", direction="forward")
    fleet.down()
    written = b"".join(file.read_bytes() for file in fleet.folder.rglob("*") if file.is_file())
    assert b"fakerover_move" in written
    for secret in [key, code, tokens["access_token"], tokens["refresh_token"]]:
        assert secret.encode() not in written
