"""The page in Chromium. Most tests serve a rig, whose clock they move; restarts use the real command."""

import re
import shutil
from contextlib import ExitStack

import pytest
from msgspec import structs
from playwright.sync_api import expect

from cvp_exporter.clock import wall_clock
from cvp_exporter.views.sessions import LiveView
from tests.support.browser import chromium
from tests.support.logs import Log
from tests.support.programs import free_port, run
from tests.support.served import Served
from tests.support.views import forecast, view

pytestmark = pytest.mark.integration
expect.set_options(timeout=15_000)

HOSTILE = "<img src=x onerror=alert(1)>"
LONG_NAME = "customer-portal-frontend-monorepo"
DAY_MS = 86_400_000
RECORD_NOTIFICATIONS = """
window.shown = [];
window.Notification = class {
  constructor(title, options) { shown.push(Object.assign(this, { title }, options)); }
  close() {}
  static permission = "granted";
  static requestPermission = async () => "granted";
};
"""
ANDROID = """
window.Notification = class extends Notification { constructor() { throw new TypeError("Illegal constructor"); } };
ServiceWorkerRegistration.prototype.showNotification = async (title, options) => shown.push({ title, ...options });
"""
BACKGROUND = """
Object.defineProperty(document, "hidden", { value: true });
window.setTimeout = window.setInterval = window.requestAnimationFrame = () => 0;
"""
CUT_OFF = """within => [...document.querySelectorAll(`${within} *`)].filter((node) => {
  const { right, width } = node.getBoundingClientRect();
  const clips = getComputedStyle(node).overflowX !== "visible" && node.scrollWidth > node.clientWidth;
  return width > 1 && (right > document.documentElement.clientWidth || clips);
}).map((node) => node.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    faults = []

    def open_page(server, script="", address="", beside=None, **options):
        context = beside.context if beside else stack.enter_context(browser.new_context(**options))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        page.add_init_script(RECORD_NOTIFICATIONS + script)
        page.goto(f"{server.url}/{address}")
        return page

    with ExitStack() as stack:
        yield open_page
    assert not faults


@pytest.fixture
def serve(rig):
    rig.now_ms = wall_clock()

    def start(port=0, token=None, **settings):
        if rig.service is None:
            rig.start(sends=False, **settings).wait(2)
        return stack.enter_context(Served(rig, port, token))

    with ExitStack() as stack:
        yield start


def log(rig, id="s1", ago_s=0, workspace="shop", **more):
    return Log(rig.home, id, rig.now_ms - 1000 * ago_s, cwd=f"/x/{workspace}", **more)


def catch_up(rig, session):
    rig.at(max(session.now_ms, rig.now_ms))


def ask(session, id="a"):
    return session.reply().call().row("approval/asked", id=id, callId=f"c{session.calls}")


def allow(session, id="a", after=1):
    return session.row("approval/decided", after, id=id, outcome="allowed-once").result().next_step()


def show(rig, *views):
    rig.board.live = {each.id: LiveView(each, rig.now_ms, each.elapsed_s) for each in views}


def notified(page, count):
    for _ in range(150):  # `wait_for_function` needs the page's timers
        if len(titles := page.evaluate("shown.map((each) => each.title)")) >= count:
            break
        page.wait_for_timeout(100)
    return titles


def turn_on_notifications(page):
    page.get_by_role("button", name="Notifications off").click()
    expect(page.get_by_role("button", name="Notifications on")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#now")).to_be_visible()
    return page


def test_a_turn_from_start_to_timeline_by_keyboard(rig, serve, visit):
    page = visit(serve())
    row, dialog = page.locator(".session"), page.get_by_role("dialog")
    catch_up(rig, session := log(rig).start("A private prompt").reply().call())
    expect(page.locator("#running .session")).to_contain_text(
        re.compile(r"shop\s+dsh · s1 · <\$0.01\s+calling bash.*left.*likely .*\d\d:\d\d, 90% by .*% within 1 min", re.S)
    )
    catch_up(rig, session.row("approval/asked", id="a", callId="c1"))
    rig.at(rig.now_ms + 720_000)
    expect(page.locator("#needs_you .session")).to_contain_text(re.compile("approval for bash.*waiting 12m", re.S))
    expect(page).to_have_title("(1) shop needs you · cvp-exporter")
    expect(page.locator("#answer-needs b")).to_have_text("shop")

    for key in ["Tab"] * 5 + ["Enter"]:
        page.keyboard.press(key)
    expect(dialog.locator(".spent")).to_contain_text(re.compile(r"Waiting for you\s*12m 0s"))
    catch_up(rig, allow(session, after=730).reply(58).end())
    expect(dialog.locator("#session-turns tbody tr")).to_contain_text([re.compile("completed1m 1s")])
    expect(dialog.locator(".spent dd b")).to_have_text(["1m 0s", "1s", "12m 10s"])
    expect(dialog.locator("details tbody tr")).to_contain_text(["deepseek", "Waiting for approval", "bash", "deepseek"])
    page.keyboard.press("Escape")
    expect(page.locator("#finished .session")).to_contain_text(re.compile(r"took 1m 1s\s+ended .*\d\d:\d\d"))
    expect(row).to_be_focused()
    expect(page).to_have_title("cvp-exporter")
    assert "private" not in page.content()
    assert rig.board.status.model_id not in page.content()

    shutil.rmtree(session.path.parent)
    rig.wait(15)
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text(re.compile("log of this turn is gone.*completed.*1 turn(?!s)", re.S))


def test_the_three_answers_and_what_a_row_says(rig, serve, visit):
    page = visit(serve(), timezone_id="UTC")
    page.clock.set_fixed_time("2027-01-02T14:03:10Z")
    answers = page.locator("#answers b")
    slow = view("slow", "tool", 900, workspace="etl", tool="bash", tool_s=180, usual_tool_s=40, overdue=True)
    slow = structs.replace(slow, forecast=forecast(900, 0.001, 0.1), unpriced_tokens=110)
    show(rig, slow, view("lost", "lost", workspace="old", silence_s=7200))
    expect(answers).to_have_text(["Nobody", "etl", "No, walk away"])
    expect(page.locator("#answer-needs")).to_contain_text("have a look at etl")
    expect(page.locator("#running")).to_contain_text(re.compile("unpriced.*3m, usually 40s overdue.*<1%", re.S))
    expect(page.locator("#lost")).to_contain_text("no sign of life for 2.0h")
    show(rig, slow, view(left=110))
    expect(answers).to_have_text(["Nobody", "shop", "Take a short break"])
    expect(page.locator("#running .clock").first).to_have_text("likely 14:05, 90% by 14:09")
    show(rig, slow, view(forecast=forecast(20, 0.9, 0.99)))
    expect(page.locator("#answer-wait")).to_contain_text("Yes, stay90% chance that shop ends within a minute")
    show(rig, view("parent", "delegating", subagents=1), view(left=110, parent_id="parent"))
    expect(page.locator(".session").first).to_contain_text(re.compile("1 subagent .*14:05 or later.*≤20%", re.S))
    show(rig, view("parent", forecast=forecast(20, 0.9, 0.99)), view(left=110, parent_id="parent"))
    expect(page.locator(".session").first).to_contain_text(re.compile("thinking.*~2m or more.*≤20%", re.S))
    expect(answers).to_have_text(["Nobody", "shop", "Take a short break"])
    show(rig, slow, view(phase="waiting", waiting_s=5))
    expect(answers).to_have_text(["shop", "etl", "Answer, then go"])


def test_rows_do_not_move_under_the_pointer(rig, serve, visit):
    page = visit(serve())
    names, times = page.locator(".workspace"), page.locator(".time")
    show(rig, view("a", left=60, workspace="a"), view("b", left=120, workspace="b"))
    page.locator(".session").first.hover()
    show(rig, view("a", left=600, workspace="a"), view("b", left=120, workspace="b"), view("c", left=5, workspace="c"))
    expect(names).to_have_text(["a", "b", "c"])
    expect(times).to_have_text(["~10m left", "~2m left", "~5s left"])
    page.mouse.move(0, 0)
    expect(names).to_have_text(["c", "b", "a"])


def test_a_wrong_token_is_named_and_locks_nobody_out(rig, serve, visit):
    log(rig).start()
    page = visit(serve(token="s3cret"))
    for wrong in "wrong", "“s3cret”", "令牌":
        page.get_by_label("Bearer token").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
        page.reload()
    page.get_by_label("Bearer token").fill(" s3cret ")
    page.keyboard.press("Enter")
    expect(page.locator(".session")).to_contain_text("thinking")
    page.reload()
    turn_on_notifications(page)
    catch_up(rig, ask(log(rig, "s2").start()))
    assert notified(page, 1) == ["shop: needs your approval for bash"]


def test_restarts_announce_nothing_and_lose_nothing(tmp_path, visit):
    sessions = [Log(tmp_path / "dsh", f"s{n}", wall_clock() - 60_000).whole_turn().start() for n in range(20)]
    listen, page = {"CVP_LISTEN": f"127.0.0.1:{free_port()}"}, None
    for _ in range(3):
        with run(tmp_path, env=listen) as exporter:
            page = page or turn_on_notifications(visit(exporter))
            expect(page.locator("#trouble")).to_be_hidden()
            expect(page.locator("#running .session")).to_have_count(20)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(page).to_have_title("Not connected · cvp-exporter")
    with run(tmp_path, env=listen):
        sessions[0].reply().end()  # before the page is back
        assert notified(page, 1) == ["shop: completed"]


def test_while_the_exporter_starts_the_page_says_so_and_keeps_what_it_had(rig, serve, visit):
    log(rig, ago_s=60).whole_turn().start()
    page = turn_on_notifications(visit(serve()))
    rig.board.ready, rig.board.live = False, {}
    expect(page.get_by_role("alert")).to_contain_text("is starting")
    expect(page.locator("#running .session")).to_have_count(1)
    assert notified(page, 0) == []


@pytest.mark.parametrize("script", ["", BACKGROUND, ANDROID], ids=["desktop", "background", "android"])
def test_each_outcome_and_each_approval_is_announced(rig, serve, visit, script):
    page = visit(serve(), f'localStorage.notify = "on"; {script}')
    expect(page.locator("#now")).to_be_visible()
    session = log(rig).start()
    for id in "ab":  # all of this happens between two of the page's own looks
        catch_up(rig, ask(session, id))
        catch_up(rig, allow(session, id))
    catch_up(rig, session.end("error"))
    for outcome in "aborted", "max-tokens", "completed":
        catch_up(rig, session.start(after=5).reply().end(outcome))
    approval, outcomes = "needs your approval for bash", ["failed", "aborted", "hit the output limit", "completed"]
    assert notified(page, 6) == [f"shop: {news}" for news in (approval, approval, *outcomes)]
    assert page.evaluate("shown.every((each) => each.renotify && each.tag === 's1')")
    if script == ANDROID:  # what the worker posts at a click
        page.evaluate("navigator.serviceWorker.dispatchEvent(new MessageEvent('message', { data: shown[3].data }))")
    else:
        page.evaluate("shown[3].onclick()")
    expect(page.locator("#timeline h3")).to_contain_text("Turn 2 aborted")


def test_many_tabs_share_one_stream_and_notify_once(rig, serve, visit):
    first = turn_on_notifications(visit(served := serve()))
    others = [visit(served, beside=first) for _ in range(6)]
    for page in others:
        expect(page.locator("#now")).to_be_visible()  # from here on it follows the feed
    expect(others[-1].get_by_role("button", name="Notifications on")).to_be_visible()
    catch_up(rig, session := ask(log(rig).start()))
    expect(others[-1].locator("#news")).to_contain_text("needs your approval")
    assert [len(notified(page, page is first)) for page in (first, *others)] == [1, 0, 0, 0, 0, 0, 0]
    first.close()
    catch_up(rig, allow(session).end())
    assert notified(others[0], 1) == ["shop: completed"]


def test_the_button_says_why_it_cannot_notify(serve, visit):
    page = visit(serve(), 'Notification.permission = "denied";')
    page.get_by_role("button", name="Notifications blocked").click()
    expect(page.locator("#notify-help")).to_contain_text("site settings")


@pytest.mark.parametrize(("width", "locale"), [(320, "en-US"), (320, "zh-CN"), (390, "zh-CN")])
def test_on_a_phone_nothing_is_cut_off_and_text_stays_text(rig, serve, visit, width, locale):
    long = log(rig, "long", 20_000, LONG_NAME).start().work(run=3725).end("error", error={"code": "RATE_LIMIT"})
    ask(long.start("Migrate the orders table and backfill the new column", after=16_000))
    looping = log(rig, "looping", 30, HOSTILE).start(HOSTILE * 5)
    for _ in range(5):
        looping.work(same=True)
    log(rig, "parent", 30).start().reply().end()
    log(rig, "child", 29, parentSession="parent", origin="subagent").start(HOSTILE).reply(model=HOSTILE).call()
    options = {"viewport": {"width": width, "height": 700}, "color_scheme": "dark", "locale": locale}
    page = visit(serve(show_titles=True), **options)
    expect(page.locator("#needs_you .workspace")).to_have_text(LONG_NAME)
    expect(page.locator("#running")).to_contain_text(HOSTILE)
    expect(page.locator("body")).to_have_css("color", "rgb(230, 234, 240)")
    assert page.evaluate(CUT_OFF, "body") == []
    page.locator(".session").first.click()
    expect(page.locator("#session-turns td").nth(3)).to_have_text(re.compile("1h 2m 7s|1 小时 2 分 7 秒"))
    expect(page.locator("#timeline details td").first).to_be_visible()
    assert page.evaluate(CUT_OFF, "dialog") == []
    page.evaluate("location.hash = '#history'")
    expect(page.locator("#breakdown")).to_contain_text(HOSTILE)
    assert page.evaluate(CUT_OFF, "body") == []
    assert page.locator("img").count() == 0


def test_the_language_changes_everywhere_and_stays(rig, serve, visit):
    session = log(rig).start()
    page = turn_on_notifications(visit(serve()))
    page.get_by_role("button", name="中文").click()
    expect(page.locator("#running")).to_contain_text(re.compile("运行中.*思考中.*预计", re.S))
    catch_up(rig, session.reply().end("blocked"))
    assert notified(page, 1) == ["shop：被拦截"]
    page.reload()
    expect(page.locator("html")).to_have_attribute("lang", "zh")


def test_finished_sessions_stay_beside_55_subagents(rig, serve, visit):
    for number in range(3):
        log(rig, f"earlier{number}", 600).whole_turn()
    log(rig, "parent", 100).start().reply().call("subagent")
    for number in range(55):
        log(rig, f"child{number}", 90, parentSession="parent", origin="subagent").whole_turn()
    page = visit(serve())
    expect(page.locator("#finished .about")).to_contain_text([f"earlier{number}" for number in range(3)])
    page.locator("#running .session").click()
    page.get_by_role("link", name="subagent 1", exact=True).click()
    expect(page.get_by_role("link", name="Parent session")).to_be_visible()


def test_a_click_while_the_exporter_is_down_gets_a_message_and_nothing_later(rig, serve, visit):
    log(rig, ago_s=60).whole_turn()
    page = visit(served := serve())
    expect(page.locator(".session")).to_be_visible()
    served.stop()
    page.locator(".session").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("does not answer")
    page.get_by_role("button", name="Close").click()
    expect(page.locator("#trouble")).to_be_visible()
    serve(port=served.port)
    catch_up(rig, log(rig, "s2").start())
    expect(page.locator("#running .session")).to_be_visible()
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_history_is_exact_and_whole_under_a_fixed_header(rig, serve, visit):
    session = log(rig, ago_s=2000)
    for _ in range(517):
        session.start(after=1).reply(1).end()
    session.start().reply(61).end().start().reply(89).end().start()
    for _ in range(7):
        session.work(same=True)
    session.end("max-tokens")
    page = visit(serve(), address="#now?session=s1")
    rows = page.locator("#session-turns tbody tr")
    expect(rows.locator("td:nth-child(4)").filter(has_text="1m")).to_have_text(["1m 29s", "1m 1s"])
    expect(rows.first).to_contain_text("hit the output limit · looped once")
    expect(page.locator("#session-turns")).to_contain_text("The latest 500 turns")
    page.get_by_role("button", name="Show older turns").click()
    expect(rows).to_have_count(520)
    rows.last.scroll_into_view_if_needed()
    expect(page.get_by_role("dialog").get_by_role("columnheader", name="First forecast")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport()
    rows.last.get_by_role("link").click()
    expect(page.locator("#timeline h3")).to_contain_text("Turn 1 completed · 1 step ·")
    expect(page.locator("#timeline h3")).to_be_in_viewport()
    page.get_by_role("link", name="Back to turn 520").click()
    expect(page.locator("#timeline h3")).to_contain_text("Turn 520 hit the output limit")


def test_a_folder_that_does_not_exist_is_named(rig, serve, visit):
    page = visit(serve(homes=[missing := rig.home.with_name("typo")]))
    expect(page.locator("#warnings")).to_contain_text("“typo” does not exist")
    expect(page.get_by_text("No sessions yet")).to_be_hidden()
    missing.mkdir()
    rig.wait(15)
    expect(page.get_by_text("No sessions yet")).to_be_visible()


def test_the_history_view(rig, serve, visit):
    usage = {"inputTokens": 1_000_000, "outputTokens": 0}
    for id, days, model in ("old", 20, "gpt-4o"), ("recent", 2, "gpt-4o"), ("odd", 1, "homemade"):
        log(rig, id, days * DAY_MS // 1000, id).start().reply(30, model=model, usage=usage).end()
    page = visit(serve(), address="#history")
    totals, groups = page.locator("#totals b"), page.locator("#breakdown tbody tr")
    expect(totals).to_have_text(["$2.50+", "2M", "1m 0s", "2"])
    expect(groups).to_contain_text(["recent$2.50", "oddunpriced"])
    expect(page.locator(".column")).to_have_count(7)
    page.locator(".column").last.focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".readout")).to_contain_text("1M tokens unpriced")
    page.get_by_text("30 days").click()
    page.locator("#groupings").get_by_text("Model").click()
    expect(groups).to_contain_text(["gpt-4o$5.00", "homemade"])
    page.locator("#groupings").get_by_text("Session").click()
    expect(groups.get_by_role("link")).to_have_count(3)
    page.locator("#measures").get_by_text("Time").click()
    expect(page.locator(".legend li")).to_have_text(["Model", "Tools", "Waiting for you"])
    page.get_by_label("From").fill("2001-01-01")
    expect(page.locator(".column small").last).to_have_text(re.compile(r"\w+ 20\d\d"))
    page.get_by_label("To", exact=True).fill("2001-12-31")
    expect(page.locator("#history")).to_contain_text("Nothing was logged")
    page.get_by_text("All", exact=True).click()
    page.get_by_role("link", name="old · turn 1").click()
    expect(page.locator("#timeline h3")).to_contain_text("$2.50")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
