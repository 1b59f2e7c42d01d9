"""The dashboard in Chromium, served by real workers on Apache Kafka."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.streams.web.calls import AUTH_HEADERS, SPECIAL_IDS, TOKEN, send_request

MARKUP = '<img src=x onerror="document.title=1"><b>Bold</b> & </li>'


@pytest.fixture
def page(open_dashboard, worker_group):
    page = open_dashboard(worker_group.workers[0].url, TOKEN)
    expect(page.locator("#health")).to_have_text("2 workers ready")
    return page


def get_displayed_item_ids(page):
    return page.locator("#picks li").evaluate_all("lines => lines.map(line => line.dataset.item)")


def test_the_list_and_map_update_after_a_purchase_and_a_move(page, worker_group, bundle):
    expect(page.locator("#recent")).to_contain_text("fallback list")
    expect(page.locator("#picks li")).to_have_count(20)
    initial_ids = get_displayed_item_ids(page)

    page.get_by_role("button", name="Ski goggles").click()
    expect(page.locator("#recent li").first).to_contain_text("BoughtSki goggles")
    expect(page.locator("#picks small", has_text="· ski ·").first).to_be_visible()
    expect(page.locator("#picks .up").first).to_be_visible()
    page.get_by_label("Move to a city").select_option("Tokyo")
    page.get_by_role("button", name="Move", exact=True).click()
    expect(page.locator("#cell")).to_have_text("xn76c")
    expect(page.locator("#markers .label").first).to_have_text("Tokyo")
    assert page.locator("#land").evaluate("land => land.getBBox().width") > 1000  # three copies of the world

    def fetch_recommendation():
        return send_request(worker_group.workers[1].url, "/v1/users/visitor/recommendations", headers=AUTH_HEADERS)

    worker_group.workers[0].wait_until(
        lambda: get_displayed_item_ids(page) == fetch_recommendation().item_ids != initial_ids
    )
    expect(page.locator("#picks .reason")).to_have_text(
        [pick["reason"] for pick in fetch_recommendation().json["items"]]
    )
    expect(page.locator("#cluster")).to_have_text(str(fetch_recommendation().json["cluster"]))
    expect(page.locator("#events small")).not_to_have_text("0 since start")
    expect(page.locator("#events .line")).to_be_attached()
    expect(page.locator("#models tbody tr")).to_contain_text([f"{bundle.version}live"])
    score = float(page.locator("#models b").first.inner_text())
    assert score == pytest.approx(bundle.manifest.validation["open_ndcg"], abs=0.001)


def test_markup_in_a_title_a_place_a_user_id_or_a_cause_stays_text(page, worker_group, cluster):
    item = {"item_id": MARKUP, "title": MARKUP, "place": "<i>Here</i>", "lat": -17.7, "lon": 178.0}
    assert send_request(worker_group.workers[1].url, "/v1/events/items", item, headers=AUTH_HEADERS).status == 202
    with cluster.open_producer() as producer:
        invalid_record = b'{"user_id": "u", "item_id": "i", "ts": 1, "action": "<img src=x>"}'
        producer.send(worker_group.topics.get_name("travel"), invalid_record).get()

    page.get_by_label("User id").fill(MARKUP)
    page.get_by_role("button", name="Look up").click()
    page.get_by_label("Destination").fill(item["place"])
    page.get_by_label("Destination").press("Enter")
    expect(page.locator("#picks b")).to_have_text([MARKUP])
    expect(page.locator("#name")).to_have_text(MARKUP)
    expect(page.locator("#markers .label")).to_have_text([item["place"]])
    expect(page.locator("#dead-letters")).to_contain_text("action '<img src=x>' is not one of")
    expect(page.locator("main img, main i")).to_have_count(0)
    assert page.title() == "Tripcast"


def test_a_wrong_token_shows_no_data_and_prompts_again(browser, worker_group):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(worker_group.workers[0].url)
        page.get_by_label("Token").fill("not-the-token")
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text("That is not the token.")).to_be_visible()
        assert get_displayed_item_ids(page) == []


def test_a_cross_origin_page_can_neither_call_nor_frame_a_worker_without_a_token(
    browser, start_memory_server, tmp_path
):
    url, backend = start_memory_server()
    (tmp_path / "index.html").write_text(f'<iframe src="{url}/"></iframe>')
    requests_script = """async (url) => {
        const body = JSON.stringify({user_id: "ann", deleted: true});
        const outcomes = await Promise.allSettled([
            fetch(`${url}/v1/events/users`, {method: "POST", body, mode: "no-cors"}),
            fetch(`${url}/v1/events/users`, {method: "POST", body, headers: {"Content-Type": "application/json"}}),
            fetch(`${url}/v1/users/ann`, {method: "DELETE"}),
            fetch(`${url}/v1/users/ann/recommendations`),
        ]);
        return outcomes.map((outcome) => outcome.value?.status ?? 0);
    }"""
    other_origin = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=other_origin.serve_forever, args=(0.05,), daemon=True).start()
    with other_origin, browser.new_context() as context:
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{other_origin.server_port}/")
        assert page.evaluate(requests_script, url) == [0, 0, 0, 0]
        assert page.frames[1].locator("#picks").count() == 0
        assert backend.published_records == []
        page.goto(url)
        assert page.evaluate(requests_script, url) == [415, 202, 202, 200]  # the same requests from the same origin
        other_origin.shutdown()


def test_ids_with_url_syntax_work_for_users_and_items_on_either_worker(page, worker_group):
    def request_from_worker(path, body=None):
        return send_request(worker_group.workers[1].url, path, body, headers=AUTH_HEADERS)

    request_from_worker(
        "/v1/events/items",
        [{"item_id": special_id, "title": f"Item {index}"} for index, special_id in enumerate(SPECIAL_IDS)],
    )
    owners = set()
    for index, special_id in enumerate(SPECIAL_IDS):
        request_from_worker("/v1/events/travel", {"user_id": special_id, "item_id": special_id, "ts": 1_750_000_000})
        page.get_by_label("User id").fill(special_id)
        page.get_by_role("button", name="Look up").click()
        expect(page.locator("#recent span")).to_have_text([f"Item {index}"])
        page.reload()
        expect(page.locator("#recent span")).to_have_text([f"Item {index}"])
        expect(page.get_by_label("User id")).to_have_value(special_id)
        owners.add(request_from_worker("/v1/users?" + urlencode({"user_id": special_id})).headers["Tripcast-Worker"])
        similar = request_from_worker("/v1/items/similar?" + urlencode({"item_id": special_id, "k": 3}))
        assert (similar.json["item_id"], len(similar.item_ids)) == (special_id, 3)
    assert owners == {worker.url for worker in worker_group.workers}


def test_a_list_shows_exact_prices_and_items_with_the_longest_ids(page, worker_group):
    prices = {0.04: "0.04", 19.9: "19.90", 149.99: "149.99", 12.345: "12.345", 1200: "1,200", 0: "0"}
    items = [
        {"item_id": SPECIAL_IDS[-1][1:] + str(index), "place": "Pricetown", "price": price}
        for index, price in enumerate(prices)
    ]
    assert send_request(worker_group.workers[0].url, "/v1/events/items", items, headers=AUTH_HEADERS).status == 202
    page.get_by_label("Destination").fill("Pricetown")
    page.get_by_label("Destination").press("Enter")
    expect(page.locator("#picks small", has_text="Pricetown")).to_have_count(len(prices))
    expected = {f"Pricetown · price {text}" for text in prices.values()}
    assert set(page.locator("#picks small").all_inner_texts()) == expected
