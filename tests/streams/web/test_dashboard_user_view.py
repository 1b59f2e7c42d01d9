"""The dashboard's view of one user in Chromium: navigation, links, failed requests and the demo's controls."""

import re

import msgspec
import pytest
from playwright.sync_api import expect

from streams.web.showcase import City, Person, Showcase
from tests.streams.web.calls import send_request

CELL = "gcpvj"
USER_ROUTES = re.compile(r"/v1/(users|recommendations|items)")


def store_user(url, user_id):
    send_request(url, "/v1/events/location", {"user_id": user_id, "ts": 1_750_000_000, "geohash": CELL})
    send_request(url, "/v1/events/travel", {"user_id": user_id, "ts": 1_750_000_000, "item_id": "chamonix-ski-1"})


def look_up_user(page, user_id):
    page.get_by_label("User id").fill(user_id)
    page.get_by_role("button", name="Look up").click()


def assert_no_user_data(page, heading):
    """Reads the page once `heading` shows, without retries, so that briefly shown data fails too."""
    expect(page.locator("#name")).to_have_text(heading)
    assert page.locator("#recent time, #picks [data-item], #markers *").count() == 0
    assert page.locator(".profile-summary dd").all_inner_texts() == ["–"] * 3


@pytest.fixture
def url(start_memory_server):
    url, _ = start_memory_server()
    store_user(url, "ann")
    return url


@pytest.fixture
def page(open_dashboard, url):
    """The dashboard after a lookup of ann."""
    page = open_dashboard(url)
    look_up_user(page, "ann")
    expect(page.locator("#cell")).to_have_text(CELL)
    return page


def test_back_and_forward_show_only_the_user_in_the_address(page):
    look_up_user(page, "nobody")
    expect(page.locator("#recent")).to_contain_text("Nothing is stored")
    assert page.locator("#markers .current-cell, #picks .rank-change").count() == 0
    page.go_back()
    expect(page.locator("#cell")).to_have_text(CELL)
    assert page.get_by_label("User id").input_value() == "ann"
    page.go_back()
    assert_no_user_data(page, "Any user")
    assert page.get_by_label("User id").input_value() == ""
    page.go_forward()
    expect(page.locator("#cell")).to_have_text(CELL)


@pytest.mark.parametrize("path", ["users", "recommendations", "items"])
def test_a_failed_request_leaves_no_data_of_the_previous_user(page, path):
    page.route(re.compile(f"/v1/{path}"), lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    look_up_user(page, "bob")
    assert_no_user_data(page, "bob")
    expect(page.locator("#user-error")).to_contain_text("HTTP 502")


def test_pending_requests_leave_no_data_of_the_previous_user(page):
    page.route(USER_ROUTES, lambda route: None)
    look_up_user(page, "bob")
    assert_no_user_data(page, "bob")
    page.set_viewport_size({"width": 900, "height": 900})  # redraws the map
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    assert_no_user_data(page, "bob")


@pytest.mark.parametrize("status", [200, 503])
def test_a_late_response_for_the_previous_user_is_discarded(page, url, status):
    profile, pending = send_request(url, "/v1/users/ann").json, []
    page.route(re.compile(r"/v1/users.*ann"), lambda route: pending.append(route))
    while not pending:
        page.wait_for_timeout(50)
    look_up_user(page, "bob")
    expect(page.locator("#recent")).to_contain_text("Nothing is stored")
    page.route(USER_ROUTES, lambda route: None if "users" in route.request.url else route.fallback())
    pending[0].fulfill(status=status, json=profile if status == 200 else {"error": "about ann"})
    with page.expect_response("**/v1/workers"):
        pass
    assert page.locator("#cell").inner_text() == "–"
    assert "about ann" not in page.locator("main").inner_text()


def test_an_id_over_the_limit_is_rejected_instead_of_truncated_to_another_user_s(page, url):
    store_user(url, "x" * 256)
    page.get_by_label("User id").clear()
    page.keyboard.insert_text("x" * 257)
    page.keyboard.press("Enter")
    assert_no_user_data(page, "x" * 257)
    expect(page.locator("#user-error")).to_contain_text("longer than 256")


def test_whitespace_around_an_unknown_id_is_shown_with_a_link_to_the_trimmed_id(page):
    look_up_user(page, "ann ")
    expect(page.locator("#name")).to_have_text("“ann ”")
    expect(page.locator("#recent")).to_contain_text("Nothing is stored")
    page.get_by_role("link", name="Look up “ann”").click()
    expect(page.locator("#cell")).to_have_text(CELL)


@pytest.mark.parametrize("user_id", ["ann+trips@example.test", "100%"])
def test_a_link_with_an_unescaped_plus_or_percent_sign_opens_that_user(open_dashboard, url, user_id):
    store_user(url, user_id)
    expect(open_dashboard(f"{url}/#user={user_id}").locator("#cell")).to_have_text(CELL)


def test_the_destination_is_part_of_the_link_and_the_history(page, open_dashboard):
    def expect_new_york(page):
        expect(page.get_by_label("Destination")).to_have_value("New York")
        expect(page.locator("#picks li").first).to_contain_text("New York")
        expect(page.locator("#picks li").filter(has_not_text="New York")).to_have_count(0)

    page.get_by_label("Destination").fill("New York")
    page.get_by_label("Destination").press("Enter")
    expect(page).to_have_url(re.compile("#user=ann&place=New%20York$"))
    expect_new_york(open_dashboard(page.url))
    look_up_user(page, "bob")
    expect(page).to_have_url(re.compile("#user=bob&place=New%20York$"))
    expect_new_york(page)
    page.go_back()
    page.go_back()
    expect(page.get_by_label("Destination")).to_have_value("")
    expect(page.locator("#picks li").filter(has_not_text="New York").first).to_be_visible()


def test_arrow_keys_in_the_city_list_post_nothing_until_the_move_is_submitted(
    start_memory_server, open_dashboard, tmp_path
):
    cities = [City("Athens", 37.98, 23.73), City("Berlin", 52.52, 13.40), City("Cairo", 30.04, 31.24)]
    (tmp_path / "showcase.json").write_bytes(msgspec.json.encode(Showcase([Person("ann", "Ann")], [], cities)))
    url, backend = start_memory_server(showcase=tmp_path / "showcase.json")
    page = open_dashboard(url)
    expect(page.locator("#name")).to_have_text("Ann")
    for _ in cities:
        page.get_by_label("Move to a city").press("ArrowDown")
    assert page.get_by_label("Move to a city").input_value() == "Cairo"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#recent")).to_contain_text("Cairo")
    assert [(stream, record.user_id) for stream, record in backend.published_records] == [("location", "ann")]
