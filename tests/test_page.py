import shutil

import numpy as np
import pytest
from conftest import QUICK
from playwright.sync_api import expect, sync_playwright

import rul_jax as rj

NASTY = "</script><b>$x$"


@pytest.fixture(scope="module")
def report(data, tmp_path_factory):
    out, table = tmp_path_factory.mktemp("page"), data.train.to_frame()
    table = table.assign(unit=NASTY + table.unit).rename(columns={"sensor_1": NASTY})
    return rj.run_sweep(table, out, grid={"late_scale": [5, 10]}, **QUICK | {"seeds": 2}), out


def test_the_page_works_offline(report):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    run, out = report
    problems, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((out / "report.html").as_uri())

        row = next(row for row in run.frontier.index.union([0]) if row != run.picks["score"])
        point = page.locator(f"#frontier a[*|href='#row-{row}']")
        before = page.inner_html("#detail")
        point.hover()
        expect(page.locator("#tip")).to_contain_text(run.describe(row))
        point.click()
        expect(page.locator("#chosen")).to_contain_text(run.describe(row))
        assert page.inner_html("#detail") != before
        expect(page.locator("#detail")).to_contain_text(NASTY)
        assert page.locator("b").count() == 0

        def explore(**sliders):
            for name, value in sliders.items():
                page.fill(f"input[name={name}]", str(value))
            return float(page.inner_text("#rmse")), float(page.inner_text("#score"))

        late, early = explore(bias=6, noise=8, early=13, late=10), explore(bias=-6)
        assert late[0] == early[0] == 10
        noise = np.random.default_rng(0).normal(0, 8, 10**6)
        expected = [rj.metrics.mean_nasa_score(noise + bias, 0 * noise) for bias in (6, -6)]
        assert [late[1], early[1]] == pytest.approx(np.array(expected), abs=0.02)
    assert problems == []
    assert requests == [(out / "report.html").as_uri()]


def test_exported_tables_keep_text_as_text(report):
    tables = report[1] / "tables"
    assert r"\</script>\<b>" in (tables / "worst-units.md").read_text()
    assert r"\$x\$" in (tables / "worst-units.tex").read_text()
