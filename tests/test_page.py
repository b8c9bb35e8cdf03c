"""The report in real browsers, and the ways that it gives to repeat a run."""

import dataclasses
import html
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from conftest import QUICK
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from playwright.sync_api import expect, sync_playwright
from scipy import stats

import rul_jax as rj
from rul_jax.report import tables
from rul_jax.run.repeat import repeat

NASTY = "</script><b>$x$"


@pytest.fixture(scope="module")
def report(data, tmp_path_factory):
    home, table = tmp_path_factory.mktemp("page"), data.train.to_frame()
    table = table.assign(unit=NASTY + table.unit, wear=table.rul == 0).drop(columns="censored")
    table = table.rename(columns={"sensor_1": NASTY, "unit": "the machine"})
    table.assign(rul=100 * table.rul, time=100 * table.time).to_csv(home / "风机.csv", index=False)
    flags = {"unit": "the machine", "ignore": ["sensor_2", "wear"], "cap": 16000, "missing": -1}
    options = QUICK | {"seeds": 2, "grid": {"late_scale": [500, 1000]}, "free_overshoot": False}
    return rj.run_sweep(home / "风机.csv", home / "run", **flags, **options), home / "run"


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


@pytest.fixture(scope="module")
def browser():
    path = installed("chromium", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, report):
    page, problems = browser.new_page(viewport={"width": 1366, "height": 650}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda sent: sent.url.startswith("http") and problems.append(sent.url))
    page.goto((report[1] / "report.html").as_uri())
    yield page
    page.close()
    assert problems == []


def test_a_click_shows_a_point_on_the_first_screen(page, report):
    run = report[0]
    rows = page.evaluate("data.rows")
    others = run.candidates.index.drop(run.best_trained, errors="ignore")
    point = next(p for p in rows if p["place"] and p["row"] in others)
    box, before = page.locator("#plot").bounding_box(), page.inner_html("#errors")
    x, y = point["place"]
    page.locator("#plot").click(position={"x": x * box["width"], "y": y * box["height"]})
    for shown in ("#tip", "#chosen"):
        expect(page.locator(shown)).to_contain_text(run.describe(point["row"]))
    assert page.inner_html("#errors") != before
    for part in ("#advice", "#evidence", "#plot", "#errors", "#trajectory"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= 650, part
    expect(page.locator("#unit")).to_contain_text(NASTY)
    assert page.locator("b").count() == 0


def test_the_keyboard_reaches_every_point_and_no_stop_is_hidden(page):
    page.focus("#point")
    before = page.inner_text("#chosen")
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#chosen") != before
    sizes = "all => all.map(node => node.getBoundingClientRect().height)"
    assert min(page.eval_on_selector_all("a, select, input, [tabindex]", sizes)) > 10


def test_the_sliders_give_the_exact_score(page):
    def explore(**sliders):
        for name, value in sliders.items():
            page.fill(f"input[name={name}]", str(value))
        return [float(page.inner_text(shown).replace(",", "")) for shown in ("#rmse", "#score")]

    def exact(bias, noise, early, late):
        def side(mean, scale):
            return np.exp(mean / scale + (noise / scale) ** 2 / 2) * stats.norm.cdf(
                mean / noise + noise / scale
            )

        return [np.hypot(bias, noise), side(bias, late) + side(-bias, early) - 1]

    for sliders in ([600, 800, 1300, 1000], [-600, 800, 1300, 1000], [0, 2500, 1300, 525]):
        named = dict(zip(["bias", "noise", "early", "late"], sliders, strict=True))
        assert explore(**named) == pytest.approx(exact(*sliders), rel=0.005)


def test_both_pages_are_accessible_and_fit_a_phone(page, report, run, tmp_path):
    comparison = rj.write_comparison({NASTY: run, "b": run, "c": report[0]}, tmp_path / "c.html")
    page.set_viewport_size({"width": 390, "height": 800})
    for path in (report[1] / "report.html", comparison):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert [fault["id"] for fault in Axe().run(page).response["violations"]] == []
        assert page.locator("b").count() == 0
        links = page.eval_on_selector_all("a", "all => all.map(a => decodeURI(a.pathname))")
        assert len(links) > 10
        assert [link for link in links if not Path(link).is_file()] == []


def test_the_page_works_in_firefox(report, tmp_path):
    """Playwright drives only a patched Firefox, so this goes through Mozilla's own Marionette."""
    run, out = report
    options = {"headless": True, "port": 0, "gecko_log": str(tmp_path / "log")}
    firefox = Marionette(bin=installed("firefox-esr", "firefox"), **options)
    try:
        firefox.start_session()
        firefox.set_window_rect(width=1366, height=800)
        firefox.navigate((out / "report.html").as_uri())
        chosen, plot, point, bias, rmse, score = (
            firefox.find_element("id", name)
            for name in ("chosen", "plot", "point", "bias", "rmse", "score")
        )
        assert chosen.text.startswith(run.describe(run.best_trained))
        point.send_keys(Keys.HOME)
        assert chosen.text.startswith("branch mse")

        x, y = firefox.execute_script(
            "const data = JSON.parse(document.getElementById('points').textContent);"
            "return data.rows.find(point => point.row == data.first).place"
        )
        offset = round((x - 0.5) * plot.rect["width"]), round((y - 0.5) * plot.rect["height"])
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*offset, origin=plot).click().perform()
        assert chosen.text.startswith(run.describe(run.best_trained))

        bias.send_keys(Keys.END)
        late = rmse.text, float(score.text)
        bias.send_keys(Keys.HOME)
        assert rmse.text == late[0]
        assert float(score.text) < late[1]
        assert firefox.execute_script("return [...document.images].every(x => x.naturalWidth)")
    finally:
        firefox.cleanup()


def test_names_and_numbers_are_tidy_and_text_stays_text(report):
    run, out = report
    text = (out / "report.html").read_text(encoding="utf-8")
    assert "<h1>风机.csv: RMSE against mean score</h1>" in text
    assert "capped at 16000" in text
    assert "风机.csv" in (out / "figures/frontier.svg").read_text(encoding="utf-8")
    assert r"\</script>\<b>" in (out / "tables/worst-units.md").read_text()
    assert r"\$x\$" in (out / "tables/worst-units.tex").read_text()
    assert tables.picks(run).constants.is_unique
    assert "rj.losses." in run._repr_html_()


def repeated_from(out, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (out / "report.html").read_text(encoding="utf-8")
    command, config = (
        html.unescape(re.search(f'(?s)<code id="{name}">(.*?)</code>', text)[1])
        for name in ("command", "config")
    )
    Path("repeat.toml").write_text(config, encoding="utf-8")
    cli(*shlex.split(command)[1:])
    cli("sweep", "--config", "repeat.toml", "--out", "again")
    return {Path(name, "results.csv").read_text() for name in ("runs/repeat", "again")}


def test_a_table_with_flags_is_repeated_from_its_page(report, cli, tmp_path, monkeypatch):
    found = repeated_from(report[1], cli, tmp_path, monkeypatch)
    assert found == {(report[1] / "results.csv").read_text()}


def test_cmapss_is_repeated_from_its_page(cmapss, cli, tmp_path, monkeypatch):
    options = {"protocol": "literature", "sensors": "varying", "seeds": 1, "epochs": 1, "seed": 4}
    rj.run_sweep(
        "FD001",
        tmp_path / "run",
        test="FD003",
        grid={"hidden": [(8, 4)], "late_scale": 7},
        **options,
    )
    found = repeated_from(tmp_path / "run", cli, tmp_path, monkeypatch)
    assert found == {(tmp_path / "run/results.csv").read_text()}


def test_what_a_command_cannot_know_is_marked(run):
    own = dataclasses.replace(run.settings, loss=(lambda p, t: p,))
    found = repeat(dataclasses.replace(run, settings=own))
    assert found.command.startswith("rul-jax sweep YOUR_TABLE ")
    assert "--loss MODULE:NAME" in found.command
    assert len(found.gaps) == 2
