"""The console's main jobs, in headless Chromium."""

import csv
import re
import shutil
import sys

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from safetensors.numpy import load_file
from support import Service, awaited, gone, site, until

import legation
from legation_envoy.policy.ledger import Charge, Ledger

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="alert(1)">{{7*7}}'
URL = r"http://\S+"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_loopback])


@pytest.fixture
def visit(browser):
    """Opens an address at a tablet's width. No page may be wider, break its policy, or load anything else."""
    context, faults = browser.new_context(viewport={"width": 768, "height": 1024}), []

    def open_page(url):
        page, origin = context.new_page(), url.partition("/?")[0]
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.on("response", lambda response: response.status == 500 and faults.append(response.url))
        page.goto(url)
        return page

    yield open_page
    context.close()
    assert not faults


def console(cluster, *command, home="hq"):
    return re.search(URL, cluster.start(*command, "console", home=home).says("token=").log)[0]


def go(page, link):
    page.get_by_role("link", name=link, exact=True).click()
    page.wait_for_load_state()
    assert page.evaluate("document.documentElement.scrollWidth") <= 768
    assert page.locator("img").count() == 1  # the logo


def send(page, button, **fields):
    form = page.locator("form", has=page.get_by_role("button", name=button, exact=True))
    for name, value in fields.items():
        form.locator(f"[name={name}]").fill(value)
    form.get_by_role("button", name=button, exact=True).click()


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)


def downloaded(page, click):
    with page.expect_download() as download:
        click()
    return download.value.path()


def train(site, weights, step=1):
    return {"w": weights["w"] + step}, {"loss": 1 / site.round, "<b>odd</b>": float("nan")}


def test_an_operator_approves_withdraws_and_rejects(cluster, visit, monkeypatch):
    source = 'def changed(site, weights, step=1):\n    return {"w": weights["w"] - step}  # \u202e\n'
    (cluster.folder / "revised.py").write_text(source)
    monkeypatch.syspath_prepend(cluster.folder)
    cluster.director()
    cluster.envoy("oslo", site(access={}))
    fed, page = cluster.user("alice"), visit(console(cluster, "envoy"))
    assert "token" not in page.url
    shows(page, "Nothing waits for you")
    exp = fed.submit(train, {"w": np.zeros(1)}, 10**6, name="study", purpose=MARKUP)
    shows(page, MARKUP)
    go(page, "study")
    for text in (MARKUP, awaited(exp), "What would leave the site", 'weights["w"] + step'):
        shows(page, text)
    send(page, "Approve", by="Officer", rounds="5", note="Ethics 12/27")
    shows(page, "Nothing was approved. It asks for 1,000,000 rounds")
    send(page, "Approve", rounds="2000000", expires="2099-06-30")
    shows(page, "up to 2,000,000 round(s) each time, these params, this model's layout, until 2099-07-01")
    until(lambda: exp.round)
    assert re.search("approved +Officer .*Ethics 12/27", cluster.run("envoy", "review", "--decided"))

    other = fed.submit(__import__("revised").changed, {"w": np.zeros(1)}, 1, name="other")
    go(page, "other")
    expect(page.locator(".added", has_text="- step")).to_contain_text(r"\u202e")
    expect(page.locator(".removed").first).to_be_visible()
    expect(page.locator("ol mark")).to_have_text(r"\u202e")
    send(page, "Reject", reason="Not in the protocol")
    with pytest.raises(legation.ExperimentFailed, match="Not in the protocol"):
        other.wait()

    go(page, "Running")
    shows(page, "Officer")
    go(page, "study")
    send(page, "Approve", note="Only the note changes")
    shows(page, "up to 2,000,000 round(s) each time, these params, this model's layout, until 2099-07-01")
    go(page, "Decisions")
    go(page, "study")
    shows(page, "Error messages and printed text stay here")
    send(page, "Withdraw the decision")
    until(lambda: exp.status == "awaiting_approval")
    go(page, "Running")
    shows(page, "No experiment is running")
    go(page, "Decisions")
    shows(page, "Not in the protocol")

    go(page, "Audit log")
    send(page, "Filter", event="withdrawn", experiment="study")
    shows(page, "by=Officer")
    send(page, "Filter", event="Started", user="alice")
    expect(page.locator("tbody tr")).to_have_count(1)
    path = downloaded(page, page.get_by_text("Export CSV").click)
    [row] = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    assert row["experiment"] == "study" and MARKUP in row["details"]


def test_an_operator_releases_trusts_and_sees_what_is_away(cluster, visit):
    def failing(site, weights):
        raise ValueError(MARKUP)

    config = site(access={"run": ["alice"], "private": ["bob"]}) | {"privacy": {"epsilon": 8, "delta": 1e-5}}
    ledger = Ledger(cluster.folder / "hq/sites/oslo")
    ledger._write({"e" * 32: Charge("e" * 32, "job", "default", [], 3, 1e-6)})
    director = cluster.director()
    envoy = cluster.envoy("oslo", config)
    cluster.run("envoy", "trust", "alice", "ab" * 32)
    fed, page = cluster.user("alice"), visit(console(cluster, "envoy"))
    exp = fed.submit(failing, {}, 1, name="study")
    until(lambda: exp.status == "failed")
    go(page, "See the keys")
    expect(page.locator("tr", has_text="Run their own code")).to_contain_text("alice")
    send(page, "Trust", name="alice", key=cluster.run("whoami", home="alice").split()[-1], by="Officer")
    page.get_by_label("Pinned key").select_option(f"alice {'ab' * 32}")
    send(page, "Stop trusting")
    shows(page, "no longer trusted")
    assert "ab" * 32 not in cluster.run("envoy", "trust")

    exp.resume()
    wanted = until(lambda: re.search(r"errors.* ([0-9a-f]{8})\b", exp.error or ""))[1]
    go(page, "Hidden errors")
    go(page, wanted)
    shows(page, f"ValueError: {MARKUP}")
    assert MARKUP not in exp.log
    send(page, "Release")
    shows(page, "Released.")
    assert MARKUP in exp.log

    go(page, "Privacy budget")
    shows(page, "5 left of 8, with 3 spent")
    go(page, "Collections")
    for line in cluster.run("envoy", "check", "-sc", "oslo.yaml").splitlines():
        if line.startswith(("sample_shape", "private", "sandbox", "train")):
            shows(page, line.partition(":")[2].strip())
    (cluster.folder / "oslo.yaml").write_text("access: [oops")
    shows(page, "Until that is fixed, nobody may stream")
    (status := cluster.folder / "hq/sites/oslo/status.json").write_text("{")
    until(lambda: "collections" in status.read_text())
    director.crash()
    shows(page, "The director is away")
    envoy.crash()
    shows(page, "The envoy is not running")


def test_a_researcher_follows_compares_and_downloads(cluster, visit):
    director = cluster.director()
    for name in ("lima", "oslo"):
        cluster.envoy(name, site())
    fed = cluster.user("alice")
    hidden = cluster.federation().submit(train, {"w": np.zeros(1)}, 1, name="admins-own")
    page = visit(console(cluster, home="alice"))
    shows(page, "No experiments yet")
    expect(page.get_by_role("link", name="Members")).to_have_count(0)
    assert page.request.get(f"{page.url}experiments/{hidden.id}").status == 404
    fed.submit(train, {"w": np.zeros(1)}, 3, name="short", params={"step": 2}).wait()
    exp = fed.submit(train, {"w": np.zeros(1)}, 10**6, name="long", purpose=MARKUP)

    go(page, "long")
    line = page.locator("figure", has_text="train/loss").locator("path.total")
    expect(line).not_to_have_attribute("d", line.get_attribute("d"))
    for text in ("lima", "oslo", "train/<b>odd</b>"):
        shows(page, text)
    send(page, "Cancel the experiment")
    shows(page, "is cancelled")
    send(page, "Resume", rounds=str(total := exp.round + 2))
    shows(page, f"finished Round {total} of {total}")
    assert load_file(downloaded(page, page.get_by_text("Download the latest").click))["w"] == total
    for tab, text in {"Log": "has ended", "Source": "def train(", "Settings": MARKUP}.items():
        go(page, tab)
        shows(page, text)

    go(page, "Experiments")
    for name in ("short", "long"):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_text("Compare the ticked").click()
    expect(page.locator("figure", has_text="train/loss")).to_contain_text("short 0.3333")
    expect(page.locator(".differs", has_text="params")).to_contain_text("{'step': 2}")

    go(page, "Sites")
    expect(page.locator(".online")).to_have_count(2)
    director.crash()
    shows(page, "The director is away")
    page.reload()
    expect(page.locator("h1")).to_have_text("The director is away")
    cluster.director()
    expect(page.locator("h1")).to_have_text("Sites")


def test_the_admin_invites_and_revokes(cluster, visit):
    cluster.director()
    page = visit(console(cluster))
    go(page, "Members")
    cluster.run("join", downloaded(page, lambda: send(page, "Download the invitation", name="bob")), home="bob")
    fed = cluster.federation("bob")
    assert not fed.experiments()
    page.get_by_label("cannot be undone").check()
    send(page, "Revoke", name="bob")
    shows(page, 'Revoked user "bob"')
    with pytest.raises(legation.AccessDenied):
        fed.experiments()


def test_the_demo_can_be_approved_by_keyboard(tmp_path, visit):
    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    demo = Service([sys.executable, "-m", "legation", "demo", "--console"], tmp_path / "log")
    try:
        operator, researcher = re.findall(URL, demo.says("Ctrl-C").log)
        page, children = visit(operator), demo.children()
        tab_to("td a")
        page.keyboard.press("Enter")
        shows(page, "def train(")
        tab_to("[name=by]")
        page.keyboard.type("Officer\n")
        shows(page, 'Approved "digits-study"')
        expect(visit(researcher).locator(".finished")).to_have_count(3)
    finally:
        demo.terminate()
    assert demo.wait(30) == 0
    until(lambda: all(gone(child.pid) for child in children))
