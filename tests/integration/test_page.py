import re

import pytest
from playwright.sync_api import expect

from cvp_exporter.clock import wall_clock
from tests.support.browser import chromium
from tests.support.logs import Log
from tests.support.programs import run

pytestmark = pytest.mark.integration
HOSTILE = "<img src=x onerror=alert(1)>"
RECORD_NOTIFICATIONS = """
window.shown = [];
window.Notification = class { constructor(title) { shown.push(title) } };
Notification.permission = "granted";
Notification.requestPermission = async () => "granted";
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    faults = []

    def open_page(exporter, **options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda request: request.url.startswith(exporter.url) or faults.append(request.url))
        page.add_init_script(RECORD_NOTIFICATIONS)
        page.goto(exporter.url)
        return page

    yield open_page
    assert not faults


def log(folder, id, **more):
    return Log(folder / "dsh", id, wall_clock() - 30_000, **more)


def test_a_turn_from_start_to_history(tmp_path, visit):
    with run(tmp_path) as exporter:
        page = visit(exporter)
        expect(page.get_by_text("No sessions yet")).to_be_visible()
        page.get_by_role("button", name="Notify me").click()
        session = log(tmp_path, "s1").start("A private prompt").reply().call()
        row = page.locator(".session")
        expect(row).to_contain_text(re.compile(r"shop s1\s+calling bash\s+\d+%\s+.*\d+[sm]–\d+[smh]"))
        session.row("approval/asked", id="a", callId="c1")
        expect(row).to_contain_text("waiting for you")
        expect(row).not_to_contain_text("left")
        session.row("approval/decided", 2, id="a", outcome="allowed-once").result(8).end()
        expect(row).to_contain_text(re.compile(r"done\s.*took 10s", re.DOTALL))
        expect(page.locator("#status")).to_contain_text(re.compile(r"interval held \d+%.*Model \w+ \(shipped\)"))
        assert page.evaluate("shown") == ["shop: waiting for you", "shop: done"]

        page.keyboard.press("Tab"), page.keyboard.press("Tab"), page.keyboard.press("Enter")
        expect(page.get_by_role("dialog").get_by_role("row").nth(1)).to_contain_text("completed")
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect(row).to_be_focused()
        assert "private" not in page.content()
        exporter.stop()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
    with run(tmp_path) as exporter:
        (page := visit(exporter)).locator(".session").click()
        expect(page.get_by_role("dialog")).to_contain_text("completed")


def test_order_marks_and_hostile_text_on_a_chinese_phone(tmp_path, visit):
    looping = log(tmp_path, "looping", cwd=f"/x/{HOSTILE}").start(HOSTILE * 5)
    for _ in range(5):
        looping.work(name=HOSTILE, same=True)
    looping.say("Go on", "plugin:dsh-cot-anchor").reply().call(HOSTILE, same=True)
    log(tmp_path, "parent").start("Parent").reply().call("workflow")
    log(tmp_path, "child", parentSession="parent", origin="subagent").start("Child").reply().call("ask_user_question")
    log(tmp_path, "refused").row("turn/start", turn=1).row("turn/end", turn=1, reason={"kind": "blocked"})
    with run(tmp_path, "--show-titles") as exporter:
        options = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark", "reduced_motion": "reduce"}
        page = visit(exporter, locale="zh-CN", **options)
        rows = page.locator(".session")
        expect(rows).to_contain_text(["Parent", "等待你的回应", "循环 ×6 · 截断 ×1", "被拦截"])
        expect(rows.nth(2)).to_contain_text(f"正在调用 {HOSTILE}")
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator(".bar span").first).to_have_css("transition-duration", "0s")
        expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")
        page.get_by_role("button", name="English").click()
        expect(page.get_by_role("button", name=re.compile("subagent Child waiting for you"))).to_be_visible()


def test_low_confidence_shows_a_range_and_a_token_is_asked_for(tmp_path, visit):
    log(tmp_path, "s1").start()
    with run(tmp_path, env={"CVP_TOKEN": "s3cret"}) as exporter:
        page = visit(exporter)
        page.get_by_label("Bearer token").fill("s3cret")
        page.keyboard.press("Enter")
        expect(page.locator(".session")).to_contain_text("thinking")
        for confidence, shown in ("low", re.compile(r"^1m–12m left, \d+s so far$")), ("high", "~4m left (1m–12m)"):

            def answer(route, _, confidence=confidence):
                snapshot = route.fetch().json()
                forecast = {"remaining_s": 240, "lower_s": 60, "upper_s": 720, "confidence": confidence}
                route.fulfill(json=snapshot | {"sessions": [snapshot["sessions"][0] | {"forecast": forecast}]})

            page.route("**/api/sessions", answer)
            expect(page.locator(".time")).to_have_text(shown)
        page.unroute_all(behavior="ignoreErrors")
