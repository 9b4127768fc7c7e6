"""Clients against a live service: `python -m tests.clients.check [python] [typescript] [r] [fuzz]`.

They need uv, npm and their registries, and R with httr2, so pytest does not collect them.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from examples.example import DATA_FOLDER
from tests.support.service import ADMIN_KEY, ROOT, RunningService

HERE = Path(__file__).parent
DATA = DATA_FOLDER / "airquality.csv"
# It pins other versions of httpx and typer than ours, so it gets an environment of its own.
PYTHON_GENERATOR = "openapi-python-client==0.29.1"
UV = [shutil.which("uv")] if shutil.which("uv") else ["python3", "-m", "uv"]


def run(service, folder, *command, **variables):
    environment = {**os.environ, "FITWRIGHT_URL": service.url, "FITWRIGHT_KEY": ADMIN_KEY, **variables}
    subprocess.run(list(map(str, command)), cwd=folder, env=environment, check=True)


def example_models(service):
    return [example["model"] for example in service.api.get("/v1/examples").json()["items"]]


def python(service, folder):
    (folder / "models.json").write_text(json.dumps(example_models(service)))
    (folder / "generator.json").write_text('{"post_hooks": []}')
    tool = [*UV, "tool", "run", "--quiet", "--from", PYTHON_GENERATOR]
    options = ["--path", "openapi.json", "--config", "generator.json", "--meta", "none", "--fail-on-warning"]
    run(service, folder, *tool, "openapi-python-client", "generate", *options, "--output-path", "fitwright_client")
    run(service, folder, *tool, "python", HERE / "walk.py", DATA, "models.json", PYTHONPATH=str(folder))


def typescript(service, folder):
    for name in ("package.json", "walk.ts"):
        shutil.copy(HERE / name, folder)
    models = json.dumps(example_models(service), indent=1)
    header = 'import type { components } from "./fitwright.js";\n'
    (folder / "models.ts").write_text(
        f'{header}export const all: components["schemas"]["FitRequest"]["model"][] = {models};'
    )
    run(service, folder, "npm", "install", "--silent", "--no-audit", "--no-fund")
    run(service, folder, "node_modules/.bin/openapi-typescript", "openapi.json", "--output", "fitwright.d.ts")
    options = ["--strict", "--module", "nodenext", "--target", "es2022", "--types", "node"]
    run(service, folder, "node_modules/.bin/tsc", *options, "walk.ts", "models.ts")
    run(service, folder, "node", "walk.js", DATA)


def r(service, folder):
    """The manual's example."""
    [code] = re.findall(r"^```r\n(.*?)^```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL | re.MULTILINE)
    (folder / "walk.R").write_text(code)
    run(service, ROOT, "Rscript", folder / "walk.R")


def fuzz(service, folder):
    """Most requests get the ids of real resources, so that they pass the first look-up."""
    api = service.api
    dataset = api.upload(DATA.read_bytes())
    fit = api.fit(dataset, "Ozone ~ Temp + factor(Month)")
    analysis = api.post("/v1/analyses?wait=300", json={"fit_ids": [fit["id"]], "analysis": {"kind": "anova"}}).json()
    known = {"dataset_id": dataset["id"], "fit_id": fit["id"], "analysis_id": analysis["id"]}
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--seed", "1", "--max-examples", os.environ.get("FUZZ_EXAMPLES", "20")]
    options += ["--phases", "examples,fuzzing", "--generation-database", "none", "--suppress-health-check", "all"]
    options += ["--url", service.url, "--header", f"Authorization: Bearer {ADMIN_KEY}", "--request-timeout", "300"]
    hooks = {"SCHEMATHESIS_HOOKS": str(HERE / "fuzz_hooks.py"), "KNOWN_IDS": json.dumps(known)}
    run(service, folder, Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", *options, **hooks)


def main():
    checks = {check.__name__: check for check in (python, typescript, r, fuzz)}
    with tempfile.TemporaryDirectory() as scratch, RunningService(Path(scratch, "service"), workers=1) as service:
        for name in sys.argv[1:] or checks:
            (folder := Path(scratch, name)).mkdir()
            (folder / "openapi.json").write_bytes(service.api.get("/openapi.json").raise_for_status().content)
            checks[name](service, folder)
            print(f"The {name} check passed.", flush=True)


if __name__ == "__main__":
    main()
