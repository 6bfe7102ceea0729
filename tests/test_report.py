"""HTML reports, checked by parsing and by rendering in a browser."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
INJECTED_MARKUP = "<img src=x onerror=document.title=1>"
# Runs in the browser, on each page in a separate iframe.
LAYOUT_CHECK_SCRIPT = """
onload = async () => {
    const results = [];
    for (const frame of document.querySelectorAll("iframe")) {
        const page = frame.contentDocument, errors = [];
        if (page.documentElement.scrollWidth > frame.clientWidth) errors.push("the page is too wide");
        for (const svg of page.querySelectorAll("figure > svg")) {
            const bounds = svg.getBoundingClientRect();
            const boxes = [...svg.querySelectorAll("text")].map(t => [t.textContent, t.getBoundingClientRect()]);
            boxes.forEach(([text, a], i) => {
                if (a.left < bounds.left - 1 || a.right > bounds.right + 1 || a.top < bounds.top - 1 || a.bottom > bounds.bottom + 1)
                    errors.push(text + " is clipped");
                for (const [other, b] of boxes.slice(i + 1))
                    if (a.left < b.right - 2 && b.left < a.right - 2 && a.top < b.bottom - 2 && b.top < a.bottom - 2)
                        errors.push(text + " overlaps " + other);
            });
        }
        for (const part of page.querySelectorAll("image, a[download$=svg]"))
            await new Promise(done => Object.assign(new Image(), {
                onload: done, onerror: () => done(errors.push("an image failed to load")), src: part.href.baseVal ?? part.href}));
        results.push({errors, figures: page.querySelectorAll("figure").length, injected: page.querySelectorAll("img").length});
    }
    document.body.textContent = "RESULTS" + JSON.stringify(results);
};
"""


def write_csv(path, header, columns):
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="", encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def report_directory(eqfind, tmp_path_factory):
    """A directory with one report per type of data."""
    directory = tmp_path_factory.mktemp("reports")
    rng = np.random.default_rng(1)
    t = np.linspace(0, 20, 400)
    spiral = np.exp(-0.1 * t) * np.array([np.cos(2 * t), np.sin(2 * t)]) + rng.normal(0, 0.01, (2, 400))
    ode = write_csv(directory / f"{INJECTED_MARKUP}.csv", "t,θ,温度", [t, *spiral])
    t, x = (a.ravel() for a in np.meshgrid(np.linspace(0, 3, 41), np.linspace(0, 6, 60), indexing="ij"))
    c = sum(np.exp(-0.05 * k * k * t) * np.sin(k * (x - 0.8 * t) + k * k) / k for k in (1, 2, 3, 4))
    pde = write_csv(directory / "plume.csv", "t,x,c", [t, x, c + rng.normal(0, 0.01, c.size)])
    eqfind("discover", ode, "--report", directory / "ode.html", "--plots", directory / "ode")
    eqfind("discover", ode, "--method", "gmdh", "--report", directory / "grown.html")
    eqfind("discover", ode, "--method", "koopman", "--report", directory / "koopman.html")
    eqfind("discover", pde, "--report", directory / "pde.html", "--plots", directory / "pde")
    eqfind("validate", "θ_t = -0.1*θ - 2*温度; 温度_t = 2*θ", ode, "--report", directory / "wrong.html")
    eqfind(
        "simulate",
        "advection-diffusion-2d",
        "--domain",
        "t=0:1:5",
        "-o",
        os.devnull,
        "--report",
        directory / "plane.html",
    )
    return directory


def get_figure_titles(page):
    return [html.unescape(title) for title in re.findall("<svg [^>]*aria-label='(.*?)'", page.read_text())]


def read_figure_data(directory, title):
    (path,) = directory.glob(f"figure-??-{title}.csv")
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_pages_contain_verdict_and_figures(report_directory):
    assert "verdict identified" in (report_directory / "ode.html").read_text()
    assert {"θ", "温度 against θ", "Residual of θ", "Error against horizon", "Front of θ_t"} <= set(
        get_figure_titles(report_directory / "ode.html")
    )
    assert {"c: data", "c: simulation", "c: data − simulation", "Front of c_t"} <= set(
        get_figure_titles(report_directory / "pde.html")
    )
    assert "Layers of gmdh for θ_t" in get_figure_titles(report_directory / "grown.html")
    assert "Eigenvalues" in get_figure_titles(report_directory / "koopman.html")
    assert "more than noise" in (report_directory / "wrong.html").read_text()
    assert "more than noise" not in (report_directory / "ode.html").read_text()


def test_pages_are_self_contained(report_directory):
    for page in report_directory.glob("*.html"):
        text = page.read_text()
        assert "<script" not in text and "<img" not in text
        assert set(re.findall(r"""(?:href|src)=["'](\w+)""", text)) == {"data"}


@pytest.mark.parametrize("system_type", ["ode", "pde"])
def test_download_links_match_saved_files(report_directory, system_type):
    links = re.findall(
        """download='(.*?)' href="data:.*?,(.*?)">""", (report_directory / f"{system_type}.html").read_text()
    )
    assert {name: unquote(text) for name, text in links} == {
        p.name: p.read_text() for p in (report_directory / system_type).iterdir()
    }
    for path in (report_directory / system_type).glob("*.svg"):
        assert ElementTree.parse(path).getroot().tag == "{http://www.w3.org/2000/svg}svg"


def test_saved_csv_contains_data_simulation_and_residual(report_directory):
    data, simulation, residual = (
        np.array(read_figure_data(report_directory / "pde", title)[1:], float)[:, 1:]
        for title in ("c-data", "c-simulation", "c-data-simulation")
    )
    assert data.ravel().tolist() == np.loadtxt(report_directory / "plume.csv", delimiter=",", skiprows=1)[:, 2].tolist()
    assert residual == pytest.approx(data - simulation)
    assert residual.std() == pytest.approx(0.01, rel=0.2)


def test_report_includes_simulation_error_message(eqfind, report_directory, tmp_path):
    page = tmp_path / "page.html"
    eqfind("discover", report_directory / "plume.csv", "--known", "c_t = -0.8*c_x - 0.5*c_xx", "--report", page)
    assert re.search("could not be simulated: .*c_xx", page.read_text())
    assert "c" in get_figure_titles(page)


def test_validation_report_omits_stored_verdict(eqfind, report_directory, tmp_path):
    model = json.dumps({"equations": "c_t = 0.8*c_x", "verdict": "identified"})
    eqfind("validate", "-", report_directory / "plume.csv", "--report", tmp_path / "page.html", input=model)
    body = (tmp_path / "page.html").read_text().split("<body>")[1]
    assert "identified" not in body and "more than noise" in body


def test_report_never_overwrites_input(eqfind, report_directory):
    assert (
        "overwrite"
        in eqfind(
            "discover", report_directory / "plume.csv", "--report", report_directory / "plume.csv", status=2
        ).stderr
    )


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_pages_render_without_clipping_or_overlap(report_directory, tmp_path):
    pages = [(page, 1280) for page in sorted(report_directory.glob("*.html"))] + [(report_directory / "ode.html", 420)]
    iframes = "".join(
        f'<iframe width={width} srcdoc="{html.escape(page.read_text())}"></iframe>' for page, width in pages
    )
    harness = tmp_path / "harness.html"
    harness.write_text(f"<!DOCTYPE html><meta charset=utf-8><script>{LAYOUT_CHECK_SCRIPT}</script>{iframes}")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --virtual-time-budget=20000 --dump-dom" + " --no-sandbox" * (
        os.geteuid() == 0
    )
    command = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    results = json.loads(html.unescape(re.search(r"RESULTS(\[.*\])", dom)[1]))
    assert results == [{"errors": [], "figures": len(get_figure_titles(page)), "injected": 0} for page, _ in pages]
