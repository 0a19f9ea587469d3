"""The web page, in Chromium, against real daemons."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import knockon
from knockon.client.connection import RefusedError
from knockon.history.fleet.sources import open_fleet
from knockon.schemas.records import Action
from knockon.schemas.sources import Source
from knockon.store.checksums import LogDriver
from knockon.store.log import EventLog
from knockon.store.redact import Redactor
from tests.support.browsing import address
from tests.support.planning import step, text_of
from tests.support.projects import SHOP
from tests.support.trees import write

pytestmark = pytest.mark.daemon

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"
SECRET = "ghp_" + "a1B2" * 9
VIEWS = ("Timeline", "Findings", "Graph", "Plan", "Trends", "Checkpoints", "Outcome")


def row(page, name):
    return page.locator(f"[role=option][id$='{name}']")


def pane(page):
    return page.get_by_role("complementary", name="Detail")


def ask(project, branch):
    """Has the gate hold a call, which nothing ever runs. Returns its checkpoint's id."""
    command = f"git push --force origin '{branch}'"
    call = {"tool": "exec", "input": command, "command": command, "hold_s": 0}
    with pytest.raises(RefusedError) as refused:
        project.connection.post("/v1/actions", session={"host": "exec", "key": "k"}, **call)
    return refused.value.document["checkpoint"]["id"]


def answer_to(project, checkpoint):
    found = project.connection.get(f"/v1/checkpoints/{checkpoint}")
    return found["answer"], found["note"]


def finding_in(project, path):
    return next(each["id"] for each in project.findings() if each["path"] == path)


def test_ui_gives_an_address_whose_token_leaves_the_address_bar_and_outlasts_a_reload(shop, visit):
    url = shop.cli("ui", "--no-open").stdout.strip()
    page = visit(url)

    expect(page.locator(".foot")).to_have_text("LiveOperator")
    assert page.url == url.partition("#")[0] + "#/timeline"
    page.reload()
    expect(page.locator(".foot")).to_have_text("LiveOperator")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]


def test_a_missing_or_wrong_token_is_asked_for(shop, visit):
    origin, token = re.fullmatch(r"(.*)#.*token=(.*)", address(shop)).groups()
    page = visit(f"{origin}#/findings", tolerate=["401"])

    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The server does not accept that token.")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")

    expect(page.get_by_role("heading", level=1)).to_have_text("Findings")


def test_an_action_and_then_its_consequences_appear_without_a_reload(shop, visit):
    page = visit(address(shop))
    expect(page.locator(".connection")).to_have_text("Live")

    broke = shop.edit({"live.json": "{"}, intent="Break the settings").id
    expect(row(page, broke)).to_contain_text("Break the settings")
    expect(row(page, broke).locator("[data-layer]")).to_have_text(["1 immediate", "", ""])
    expect(row(page, broke)).to_contain_text("1 open")

    findings = visit(address(shop, "findings?path=live.json"))
    expect(findings.locator("[role=option] .title")).to_have_text(["live.json:1"])

    mended = shop.edit({"live.json": "{}"}).id
    expect(findings.get_by_text("No finding matches")).to_be_visible()
    expect(row(page, broke)).to_contain_text("closed")
    expect(page.locator("[role=option]").first).to_have_id(f"row-{mended}")


def test_what_could_not_be_checked_is_shown_as_such_until_it_has_been(make_project, visit):
    settings = "[pytest]\npythonpath = .\n"
    files = SHOP | {"pytest.ini": f"{settings}addopts = --no-such-option\n"}
    project = make_project(files, only=["syntax", "pytest"]).start()
    project.wait()
    action = project.edit({"shop/cart.py": SHOP["shop/cart.py"] + "TAX = 2\n"}).id
    page = visit(address(project, f"findings?open={action}"))
    layers = pane(page).locator(".layers dd")

    cause = re.compile("Not checked by pytest.*--no-such-option")
    expect(layers.nth(1)).to_contain_text(cause)
    expect(layers.nth(0)).to_have_text("Nothing new from syntax")
    expect(page.locator(".state h2")).to_have_text("Not everything has been checked")
    page.keyboard.press("1")
    expect(row(page, action).locator(".standing")).to_have_text("unchecked")
    for command in (("show", action), ("signals",)):
        assert "pytest NOT CHECKED" in project.cli(*command).stderr

    project.edit({"pytest.ini": settings})
    expect(row(page, action).locator(".standing")).to_have_text("")
    rust = project.edit({"main.rs": "fn main() {}\n"}).id
    row(page, rust).click()
    expect(layers.nth(1)).to_contain_text("No observer built or tested main.rs (Rust).")
    assert "main.rs (Rust)" in project.cli("findings").stderr

    pane(page).get_by_role("link", name="its outcome").click()
    expect(page.locator(".summary .badge")).to_have_text("unverified")
    expect(page.get_by_label("Reasons")).to_contain_text("main.rs (Rust)")
    expect(page.get_by_role("row", name="main.rs")).to_contain_text("unchecked")
    expect(page.get_by_role("row", name="shop/cart.py")).to_contain_text("pytest")


def test_changed_behaviour_is_shown_side_by_side_with_the_agents_answer(make_project, visit):
    project = make_project(only=["pytest", "integrity"]).start()
    project.wait()
    paths = ("shop/receipt.py", "tests/test_receipt.py")
    project.edit({path: SHOP[path].replace("Total:", "<b>Sum</b>") for path in paths})
    assert project.sidecar.outcome()["outcome"] == "review"
    project.sidecar.answer(MARKUP)

    page = visit(address(project, "outcome"))

    expect(page.locator(".summary .badge")).to_have_text("review")
    changes = page.get_by_label("Behaviour that changed")
    expect(changes).to_contain_text("tests/test_receipt.py::test_total")
    expect(changes.locator("pre")).to_contain_text(["Total: 3", "<b>Sum</b> 3", MARKUP])
    before, now, _ = (each.bounding_box() for each in changes.locator("pre").all())
    assert (before["y"], before["x"] < now["x"]) == (now["y"], True)


def test_the_keyboard_leads_from_a_filter_to_an_action_its_graph_and_its_finding(shop, visit):
    first = shop.edit({"keys/a.json": "[1,\n"}).id
    second = shop.edit({"keys/b.txt": "b\n"}).id
    shop.edit({"elsewhere.txt": "c\n"})
    finding = finding_in(shop, "keys/a.json")
    page = visit(address(shop))
    expect(page.get_by_role("listbox")).to_be_focused()

    page.keyboard.type("/keys\n")
    expect(page.locator("[role=option] .id")).to_have_text([second, first])
    page.keyboard.type("jjk\n")
    expect(pane(page)).to_contain_text(f"Action {second}")
    page.keyboard.press("j")
    expect(pane(page).locator(".added .code")).to_have_text("+[1,")
    assert page.url.endswith(f"#/timeline?path=keys&open={first}")

    page.keyboard.press("g")
    expect(page.get_by_role("link", name="File keys/a.json")).to_be_visible()
    page.keyboard.press("j")
    expect(page.locator(".node.action:focus")).to_be_visible()
    page.get_by_role("link", name=f"Finding {finding}:").press("Enter")
    expect(pane(page).locator(".cause a.id")).to_have_text(first)
    expect(pane(page).locator(".cause .added .code")).to_have_text("+[1,")
    page.keyboard.press("Escape")
    expect(pane(page)).to_be_hidden()

    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keyboard")).to_be_visible()


@pytest.mark.parametrize("hand", ["mouse", "keyboard"])
def test_undo_shows_its_diff_and_writes_only_once_it_is_confirmed(shop, visit, hand):
    name = f"undo by {hand}.txt"
    shop.edit({name: "one\ntwo\n"})
    action = shop.replace(name, "one", "ONE").id
    shop.replace(name, "two", "TWO")
    page = visit(address(shop, f"timeline?open={action}"))
    dialog, opener = page.get_by_role("dialog"), page.get_by_role("button", name=f"Undo {action}…")

    def preview():
        expect(opener).to_be_enabled()
        opener.click() if hand == "mouse" else page.keyboard.press("u")
        expect(dialog.locator(".removed .code, .added .code")).to_have_text(["-ONE", "+one"])

    preview()
    page.keyboard.press("Enter")  # The focus is on Cancel.
    expect(dialog).to_be_hidden()
    preview()
    assert (shop.root / name).read_text() == "ONE\nTWO\n"
    if hand == "mouse":
        dialog.get_by_role("button", name=f"Undo {action}").click()
    else:
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")

    expect(pane(page)).to_contain_text("Undone by")
    assert (shop.root / name).read_text() == "one\nTWO\n"


def test_a_findings_guilty_lines_are_shown_and_undone_alone(shop, visit):
    name, text = "guilty.py", "a = {}\n\n\nb = {}\n\n\nc = {}\n"
    shop.edit({name: text.format(1, 2, 3)})
    shop.edit({name: text.format(10, "(", 30)})
    shop.edit({name: "# Later.\n" + text.format(10, "(", 30)})
    finding = finding_in(shop, name)
    page = visit(address(shop, f"findings?open={finding}"))
    dialog, changed = page.get_by_role("dialog"), ".removed .code, .added .code"

    expect(pane(page).locator(".guilty")).to_have_text("guilty.py:5")
    expect(pane(page).locator(changed)).to_have_text(["-b = 2", "+b = ("])
    page.get_by_role("button", name="Undo the guilty lines…").click()
    expect(dialog.locator(changed)).to_have_text(["-b = (", "+b = 2"])
    dialog.get_by_role("button", name=f"Undo {finding}").click()

    expect(pane(page).locator(".badges")).to_contain_text("fixed")
    assert (shop.root / name).read_text() == "# Later.\n" + text.format(10, 2, 30)


def test_a_conflict_that_arises_after_the_preview_is_shown_and_nothing_is_written(shop, visit):
    shop.edit({"clash.txt": "one\n"})
    action = shop.replace("clash.txt", "one", "two").id
    page = visit(address(shop, f"timeline?open={action}"))
    page.get_by_role("button", name=f"Undo {action}…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(".diff")).to_be_visible()

    shop.replace("clash.txt", "two", "three")
    dialog.get_by_role("button", name=f"Undo {action}").click()

    expect(dialog.get_by_role("alert")).to_contain_text("nothing was written.1 conflictclash.txt: ")
    expect(dialog.get_by_role("button")).to_have_text(["Preview", "Cancel"])
    assert (shop.root / "clash.txt").read_text() == "three\n"


def test_the_timeline_groups_by_prompt_and_undoes_one_with_what_is_in_its_way(shop, visit):
    write(shop.root, {"web/node_modules/x": ""})
    with knockon.connect(shop.root) as sidecar:
        prompts = []
        for text, files in (
            (MARKUP, {"p/one": "1\n", "p/two": "1\n"}),
            ("Count on", {"p/one": "2\n"}),
        ):
            prompts.append(sidecar.prompt(text))
            for path, content in files.items():
                with sidecar.action("edit") as action:
                    write(shop.root, {path: content})
                    shutil.rmtree(shop.root / "web/node_modules", ignore_errors=True)
    first, second = prompts
    page = visit(address(shop, "timeline"))
    dialog = page.get_by_role("dialog")
    expect(page.locator(".heading")).to_have_text(
        [f"Prompt {second}Count on", f"Prompt {first}{MARKUP}", "Outside any prompt"]
    )
    row(page, f"a{int(action.id[1:]) - 1}").click()
    expect(page.get_by_role("button", name=f"Undo prompt {first}…")).to_be_enabled()
    page.keyboard.press("p")

    offer = dialog.get_by_role("paragraph").filter(has_text=f"--prompt {first} --also {action.id}")
    offer.get_by_role("button", name="Preview").click()
    expect(dialog.get_by_label("Files").get_by_role("listitem")).to_have_text(["p/one", "p/two"])
    dialog.get_by_role("button", name=f"Undo prompt {first} with {action.id}").click()

    expect(page.get_by_role("dialog", name="Partly undid")).to_contain_text("web/node_modules: ")
    assert not (shop.root / "p").exists()


def test_checkpoints_are_answered_by_button_and_a_note_outlasts_an_update(shop, visit):
    page = visit(address(shop, "checkpoints"))
    approved, rejected = ask(shop, "approved"), ask(shop, "rejected")
    dialog = page.get_by_role("dialog")

    page.get_by_label(f"Checkpoint {approved}", exact=True).get_by_text("Approve…").click()
    dialog.get_by_role("button", name=f"Approve {approved}").click()
    page.get_by_label(f"Checkpoint {rejected}", exact=True).get_by_text("Reject…").click()
    page.keyboard.type("Open a pull ")
    expect(page.locator("article", has_text=ask(shop, "meanwhile"))).to_be_visible()
    page.keyboard.type("request.")
    dialog.get_by_role("button", name=f"Reject {rejected}").click()

    expect(page.get_by_role("row", name="Open a pull request.")).to_contain_text("rejected")
    assert answer_to(shop, approved) == ("proceed", "")
    assert answer_to(shop, rejected) == ("modify", "Open a pull request.")


def test_keys_answer_only_the_chosen_checkpoint(shop, visit):
    left, rejected, approved = (ask(shop, name) for name in ("left", "no", "yes"))
    page = visit(address(shop, "checkpoints"))
    last = page.get_by_label(f"Checkpoint {approved}", exact=True)
    expect(last).to_be_visible()

    page.keyboard.press("a")
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.keyboard.type("j" * page.locator("article").count() + "aOnce.\n")
    expect(last).to_be_hidden()
    page.keyboard.type("j" * page.locator("article").count() + "r\n")
    expect(page.get_by_label(f"Checkpoint {rejected}", exact=True)).to_be_hidden()

    answers = [answer_to(shop, each) for each in (left, rejected, approved)]
    assert answers == [(None, ""), ("abort", ""), ("proceed", "Once.")]


def test_with_a_read_token_the_buttons_are_disabled_and_say_why(shop, visit):
    action, checkpoint = shop.edit({"read.txt": "x\n"}).id, ask(shop, "read")
    url = shop.json("ui", "--read-only", "--no-open")["url"]
    page = visit(url.replace("#", f"#/checkpoints?open={action}&"))
    card = page.get_by_label(f"Checkpoint {checkpoint}", exact=True)

    for place, name in ((card, "Approve"), (card, "Reject"), (pane(page), "Undo")):
        expect(place.get_by_role("button", name=name)).to_be_disabled()
        expect(place).to_contain_text("This token is read-only. Open the page with knockon ui to")
    page.keyboard.type("jaru")
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_planted_markup_stays_text_and_a_secret_stays_out_in_every_view(shop, visit):
    name = "<img src=x onerror=alert(3)>.json"
    said = f"{MARKUP} {SECRET} \x1b[2J\u202e"
    shown = f"{MARKUP} [redacted] \\u001b[2J\\u202e"
    action = shop.edit({name: f"{MARKUP} {SECRET}\n"}, intent=said, input=f"echo {said}").id
    finding = finding_in(shop, name)
    report = {"traceback": f"Error: {said}", "message": said, "paths": [name]}
    reported = shop.connection.post("/v1/observations", **report)["id"]
    ask(shop, MARKUP)
    plan = text_of([step("a", intent=MARKUP)], goal=MARKUP, acceptance=["test -f README.md"])
    assert shop.connection.post("/v1/plans", text=plan)["plan"]
    shop.connection.post("/v1/plans/latest/stop")
    page = visit(address(shop))
    origin = page.url.partition("#")[0]
    places = {
        f"timeline?open={action}": {
            f"#row-{action} .title": shown,
            ".detail .block": f"echo {shown}",
            ".diff .file": name,
            ".diff .added .code": f"+{MARKUP} [redacted]",
        },
        f"findings?open={reported}": {f"#row-{finding} .title": name, ".detail .message": MARKUP},
        f"graph?around={action}": {".node.file > title": name},
        "plan": {".summary h2": MARKUP, ".step .title": MARKUP},
        "trends": {".ranking a": name},
        "checkpoints": {".question .block": MARKUP},
        f"timeline?path={MARKUP}": {".state h2": "No action matches"},
    }

    for place, texts in places.items():
        page.goto(f"{origin}#/{place}")
        for selector, text in texts.items():
            expect(page.locator(selector, has_text=text).first).to_be_attached()
        expect(page.locator("body script, [onerror], img:not(.brand img)")).to_have_count(0)
        assert SECRET not in page.content()


def test_every_view_fits_a_narrow_window_and_the_theme_follows_the_system_or_a_choice(shop, visit):
    shop.edit({f"{'long' * 30}.json": "{"}, intent="long " * 50)
    page = visit(address(shop), viewport={"width": 380, "height": 700}, color_scheme="dark")
    expect(page.get_by_role("listbox")).to_be_visible()

    for key, title in enumerate(VIEWS, start=1):
        page.keyboard.press(str(key))
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator(".loading")).to_have_count(0)
        wider = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        frames = page.locator("html, .slot, .slot > :not(.stage)")  # A graph pans in its stage.
        assert frames.evaluate_all(wider) == 0, title

    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.keyboard.press("t")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_only_the_pages_own_files_are_served_without_a_token(shop):
    def fetch(path):
        with contextlib.closing(HTTPConnection(urlsplit(address(shop)).netloc)) as link:
            link.request("GET", path)
            response = link.getresponse()
            return response.status, response.headers.get_content_type()

    assert (fetch("/"), fetch("/ui/main.js")) == ((200, "text/html"), (200, "text/javascript"))
    for path in ("/ui/missing.js", "/ui/..", "/ui/../page.py", "/ui/..%2Fpage.py", "/ui/%00"):
        assert fetch(path) == (404, "application/json"), path
    assert fetch("/v1/actions") == (401, "application/json")


def test_ui_opens_the_page_with_no_token_in_the_browsers_arguments(shop, browser, tmp_path):
    opened = tmp_path / "opened"
    noting = {"BROWSER": f'sh -c \'echo "$0" > "{opened}"\' %s'}

    token = shop.cli("ui", env=os.environ | noting).stdout.strip().partition("#token=")[2]
    refused = shop.cli("ui", "--read-only", env=os.environ | {"KNOCKON_RUN": "r"}, code=2)

    opener = shop.connection.state / "open-page.html"
    assert token
    assert opened.read_text() == f"{opener.as_uri()}\n"
    assert opener.stat().st_mode & 0o777 == 0o600
    with browser.new_page() as page:
        page.goto(opener.as_uri(), wait_until="commit")
        expect(page.get_by_role("link", name="Timeline")).to_be_visible()
        assert page.evaluate("sessionStorage.getItem('knockon.token')") == token
    assert (refused.stdout, "needs the operator role" in refused.stderr) == ("", True)


def test_a_running_plan_shows_its_steps_in_their_revised_order(shop, visit):
    page = visit(address(shop, "plan"))
    steps = [
        step("shout", "sed -i s/two/TWO/ order.txt", ["order.txt"]),
        step("add", "echo two >> order.txt", ["order.txt"]),
    ]
    shop.edit({"order.txt": "one\n"})

    plan = text_of(steps, acceptance=["grep -q TWO order.txt"])
    shop.connection.post("/v1/plans", text=plan, driver="run")

    expect(page.locator(".summary")).to_contain_text("acceptance passedcompleted")
    expect(page.locator(".step .title")).to_have_text(["Do add", "Do shout"])
    expect(page.get_by_role("listitem").filter(has_text="Reorder")).to_contain_text("version 2")


def test_a_link_to_nothing_says_so(shop, visit):
    page = visit(address(shop, "nowhere"), tolerate=["404"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Timeline")

    page.goto(f"{page.url}?open=a99999")

    expect(pane(page).get_by_role("alert")).to_contain_text(re.compile("Not found.*a99999"))


def test_the_history_server_has_a_workspace_filter_and_no_buttons_or_diffs(shop, visit, tmp_path):
    action = shop.edit({"served.json": "{ private words"}).id
    finding, checkpoint = finding_in(shop, "served.json"), ask(shop, "served")
    other = EventLog(LogDriver(tmp_path / "other.sqlite"), Redactor())
    other.append([("action.ended", recorded(1))])
    with contextlib.closing((fleet := open_fleet(None)).driver), contextlib.closing(other.driver):
        fleet.ingest(Source(store=other.uuid, workspace="runner"), other.after(0))
    argv = [sys.executable, "-P", "-m", "knockon", "serve", "--json", "--http", "0"]
    environ = os.environ | {"KNOCKON_TOKEN": "a+b/c=" * 6}

    with subprocess.Popen(argv, cwd=tmp_path, env=environ, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(b"".join(iter(server.stdout.readline, b"}\n")) + b"}")["url"]
            page = visit(f"{url}/#token={environ['KNOCKON_TOKEN']}")
            expect(row(page, f"{other.uuid}:a1")).to_contain_text("runner")
            page.get_by_label("Workspace").select_option("shop")
            page.locator("[role=option]", has_text="served.json").click()
            expect(row(page, f"{other.uuid}:a1")).to_be_hidden()
            expect(pane(page)).to_contain_text("Diffs stay on the machine where the action ran.")
            pane(page).get_by_role("link", name=finding).click()
            expect(pane(page).locator(".cause a.id")).to_have_text(action)
            expect(pane(page).locator("button, .diff")).to_have_count(1)  # The one that closes it.
            page.keyboard.press("g")
            page.get_by_role("link", name=f"Action {action}:").click()
            expect(pane(page)).to_contain_text(f"Action {action}")
            page.get_by_role("link", name="Checkpoints").click()
            expect(page.get_by_label(f"Checkpoint {checkpoint}", exact=True)).to_be_visible()
            expect(page.locator("main button")).to_have_count(0)
            page.close()
        finally:
            server.terminate()


def recorded(n):
    fields = {"session": None, "before": 1, "after": 1, "result": "ok", "started": time.time()}
    return Action(id=f"a{n}", tool="read", input=f"cat {n}.txt", **fields)


def test_after_an_outage_10000_actions_scroll_in_a_small_document(make_project, visit):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project = make_project(config=f'[http]\naddress = "{port}"\n').start()
    page = visit(address(project), tolerate=["net::ERR_", "503"])
    expect(page.get_by_text("No actions yet")).to_be_visible()
    expect(page.locator(".connection")).to_have_text("Live")
    last_seq = project.connection.get("/v1/workspaces")["items"][0]["events"]

    project.stop()
    expect(page.locator(".connection")).to_have_text(re.compile("Reconnecting|Offline"))
    with contextlib.closing(LogDriver(project.connection.state / "log.sqlite")) as driver:
        log = EventLog(driver, Redactor())
        for first in range(1, 10_001, 200):
            log.append([("action.ended", recorded(n)) for n in range(first, first + 200)])
    with page.expect_response("**/events/stream") as resumed:
        project.start()
    assert last_seq <= int(resumed.value.request.headers["last-event-id"]) <= log.last_seq - 10_000
    expect(row(page, "a10000")).to_be_visible(timeout=300_000)  # They are indexed first.

    most_elements = page.get_by_role("listbox").evaluate(SCROLL_TO_THE_END)
    expect(page.locator(".list footer span")).to_have_text("10,000 actions")
    names = page.locator("[role=option] .id").all_inner_texts()
    assert names == [f"a{n}" for n in range(len(names), 0, -1)]
    assert most_elements < 1500

    before = row(page, "-a5").bounding_box()
    newest = project.edit({"new.txt": "x"}).id
    expect(page.locator(".list footer span")).to_have_text("10,001 actions")
    assert row(page, "-a5").bounding_box() == before
    page.keyboard.press("Home")
    expect(row(page, newest)).to_be_in_viewport()


SCROLL_TO_THE_END = """async (list) => {
    let most = 0;
    const deadline = Date.now() + 300_000;
    while (!document.getElementById("row-a1") && Date.now() < deadline) {
        list.scrollTop = list.scrollHeight;
        await new Promise((wake) => setTimeout(wake, 30));
        most = Math.max(most, document.querySelectorAll("*").length);
    }
    list.scrollTop = list.scrollHeight;
    return most;
}"""
