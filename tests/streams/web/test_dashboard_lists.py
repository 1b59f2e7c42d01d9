"""The dashboard's placement preview, campaigns and diagnosis in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.streams.web.calls import send_request

MARKUP = '<img src=x onerror="document.title=1">'
PIN = {"action": "pin", "position": 2, "filter": {"field": "item_id", "eq": "chamonix-ski-1"}, "placements": ["home"]}
BOOST = {
    "action": "boost",
    "weight": 1.5,
    "filter": {
        "and": [
            {"or": [{"field": "airport", "eq": {"user": "home_airport"}}, {"field": "stars", "gte": 4, "lt": 6}]},
            {"not": {"field": "brand", "in": [MARKUP, "x" * 200, 3, 4, 5, 6, 7]}},
        ]
    },
    "audience": {"field": "tier", "eq": "gold"},
    "start": "2099-03-01",
    "end": "2099-04-01T12:30Z",
}


@pytest.fixture
def url(start_memory_server):
    url, _ = start_memory_server()
    send_request(url, "/v1/events/users", {"user_id": "ann", "home": "Rome"})
    send_request(url, "/v1/campaigns/ski-week", PIN, "PUT")
    send_request(url, f"/v1/campaigns/spring-{'x' * 200}", BOOST, "PUT")
    send_request(url, "/v1/campaigns/past", PIN | {"end": "2020-01-01"}, "PUT")
    return url


def press_tab_until(page, locator):
    for _ in range(20):
        page.keyboard.press("Tab")
        if locator.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {locator}")


@pytest.mark.parametrize("width", [1440, 360])
def test_a_placement_is_previewed_and_an_item_diagnosed_by_keyboard_alone(open_dashboard, url, width):
    page = open_dashboard(url, width=width)
    expect(page.get_by_label("Placement")).to_be_visible()
    expect(page.get_by_label("Item id")).to_be_disabled()
    press_tab_until(page, page.get_by_label("User id"))
    page.keyboard.type("ann\n")
    expect(page.locator("#picks li")).to_have_count(20)
    expect(page.locator("#picks .promoted")).to_have_count(0)

    press_tab_until(page, page.get_by_label("Placement"))
    page.keyboard.press("ArrowDown")
    expect(page.locator("#picks li")).to_have_count(6)
    expect(page.locator("#picks li:has(.promoted)")).to_have_attribute("data-item", "chamonix-ski-1")
    expect(page.locator("#picks .fields").first).to_contain_text("lat ")
    expect(page.get_by_label("Placement")).to_be_focused()

    press_tab_until(page, page.get_by_label("Item id"))
    page.keyboard.type("chamonix-ski-1\n")
    expect(page.locator("#verdict")).to_contain_text(re.compile("In the list.*position 2.*campaigns: ski-week"))
    diagnosis = send_request(url, "/v1/users/ann/diagnosis?item_id=chamonix-ski-1&placement=home").json
    expect(page.locator("#features code")).to_have_text([feature["name"] for feature in diagnosis["features"]])
    expect(page.get_by_label("Item id")).to_be_focused()
    press_tab_until(page, page.get_by_role("region", name="Campaigns"))

    expect(page.locator("#campaigns tbody tr")).to_have_count(2)
    overflowing = page.locator("html, .heading, .diagnosis, .user-view, .scroll:has(#campaigns)").evaluate_all(
        "nodes => nodes.filter((node) => node.scrollWidth > node.clientWidth).map((node) => node.className)"
    )
    assert overflowing == []


def test_a_link_restores_the_preview_and_the_diagnosis_follows_the_view(open_dashboard, url):
    page = open_dashboard(f"{url}/#user=ann&placement=email&item=chamonix-ski-1")
    expect(page.locator("#placement-summary")).to_have_text("3 items · place = user’s home and price ≤ 120")
    expect(page.locator("#picks small")).to_contain_text(["Rome"] * 3)
    expect(page.locator("#verdict")).to_contain_text(re.compile("Removed.*field place.*rule placement_filter"))
    expect(page.locator("#features")).to_be_hidden()
    expect(page.get_by_label("Item id")).to_have_value("chamonix-ski-1")

    page.get_by_label("Placement").select_option("home")
    expect(page.locator("#verdict")).to_contain_text("In the list")
    page.go_back()
    expect(page.get_by_label("Placement")).to_have_value("email")
    expect(page.locator("#verdict")).to_contain_text("Removed")

    page.route(re.compile("/v1/diagnosis"), lambda route: None)
    page.get_by_label("User id").fill("bob")
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text("bob")
    assert page.locator("#verdict").inner_text() == ""


def test_an_invalid_item_id_or_placement_is_reported_where_it_applies(open_dashboard, url):
    page = open_dashboard(f"{url}/#user=ann&item={'x' * 257}")
    expect(page.locator("#verdict")).to_contain_text("item_id is longer than 256")
    expect(page.locator("#picks li")).to_have_count(20)
    page.get_by_label("Item id").fill(MARKUP)
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("#verdict b")).to_have_text(MARKUP)
    page.goto(f"{url}/#user=ann&placement=gone")
    expect(page.locator("#user-error")).to_contain_text("unknown placement 'gone'")
    page.get_by_label("Placement").select_option("")
    expect(page.locator("#picks li")).to_have_count(20)


def test_active_and_scheduled_campaigns_are_shown_as_text_until_they_are_deleted(open_dashboard, url):
    page = open_dashboard(url)
    expect(page.locator("#campaigns td")).to_have_text(
        [
            *("ski-week", "active", "pin at 2", "item_id = chamonix-ski-1", "everyone", "home", "always"),
            *(f"spring-{'x' * 200}", "scheduled", "boost +1.5"),
            "(airport = user’s home_airport or (stars ≥ 4 and stars < 6)) and "
            f"not (brand in [{MARKUP}, {'x' * 200}, 3, 4, 5, 2 more])",
            *("tier = gold", "all", "from 2099-03-01 00:00 UTC until 2099-04-01 12:30 UTC"),
        ]
    )
    send_request(url, "/v1/campaigns/ski-week", method="DELETE")
    expect(page.locator("#campaign-count")).to_have_text("0 active, 1 scheduled")
