"""The manual's examples run, and its links lead somewhere.

A block opened with ```json example=ID holds a model, an analysis or a prediction, for that example's data or fit.
A plain ```json block is a model that needs no data. `tests.clients.check` runs the API's page in R and its generators.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from core import catalogue
from docs.generate import PAGE, methods_page
from tests.support.service import ADMIN_KEY, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODEL_KINDS = {catalogue.kind_name(kind) for kind in catalogue.MODEL_KINDS}


_RUN = r"json example=\S+|json|python|sh"
# What is only shown, and commands that take long, install something or need Docker.
_SHOWN = r"json answer|text"
_NOT_RUN = re.compile(r"python -m (benchmarks|tests|docs)|docker compose|pip install|uvx |npx ")


def blocks(opening):
    pattern = re.compile(rf"^```{opening}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    found = [(page, at, match) for page in PAGES for at, match in enumerate(pattern.finditer(page.read_text()))]
    return [pytest.param(*match.groups(), id=f"{page.stem}-{at}") for page, at, match in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_block_is_of_a_known_sort(page):
    known = f"{_RUN}|{_SHOWN}" + ("|r" if page.name == "api.md" else "")
    openings = re.findall(r"^ *```(.*)", page.read_text(), re.MULTILINE)[::2]
    assert [opening for opening in openings if not re.fullmatch(known, opening)] == []


@cache
def example_fit(api, example):
    return api.post(f"/v1/examples/{example}/run?wait=300").raise_for_status().json()


@pytest.mark.parametrize(("example", "text"), blocks(r"json example=(\S+)"))
def test_request_runs(api, example, text):
    request, fit = json.loads(text), example_fit(api, example)
    if "kind" not in request:
        assert api.post(f"/v1/fits/{fit['id']}/predictions", json=request).raise_for_status().json()["rows"]
        return
    if request["kind"] in MODEL_KINDS:
        extra = {name: table for name, table in fit["extra_datasets"].items() if name in text}
        sent = {"dataset_id": fit["dataset_id"], "model": request, "subset": fit["subset"], "extra_datasets": extra}
        answer = api.post("/v1/fits?wait=300", json=sent)
    else:
        fewest = catalogue.parse_analysis(request).n_fits[0]
        fits = [fit, *(example_fit.__wrapped__(api, example) for _ in range(fewest - 1))]
        answer = api.post("/v1/analyses?wait=300", json={"fit_ids": [each["id"] for each in fits], "analysis": request})
    assert answer.json().get("status") == "succeeded", answer.text


@pytest.mark.parametrize("text", blocks("json"))
def test_model_without_data_runs(api, text):
    assert api.fit(None, json.loads(text))["result"]["tables"]


@pytest.mark.parametrize("code", [each for each in blocks("sh") if not _NOT_RUN.search(each.values[0])])
def test_commands_run(service, code, tmp_path):
    if missing := [name for name in ("curl", "jq") if name in code and not shutil.which(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = service.environment | {"FITWRIGHT_URL": service.url, "FITWRIGHT_KEY": ADMIN_KEY}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    command = ["bash", "-euo", "pipefail", "-c", code.replace("uv run ", "")]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, '"failed"' in done.stdout) == (0, False), done.stdout + done.stderr


@pytest.mark.parametrize("code", blocks("python"))
def test_python_runs(service, code):
    environment = {**os.environ, "FITWRIGHT_URL": service.url, "FITWRIGHT_KEY": ADMIN_KEY}
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_methods_page_is_current():
    assert PAGE.read_text() == methods_page(), "run python -m docs.generate"
