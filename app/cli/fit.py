"""`fitwright fit`: upload, fit and summarise, through the public API."""

import json
import sys
from pathlib import Path
from typing import Any, NoReturn

import httpx
import typer
from rich.console import Console
from rich.progress import Progress

from app.cli.connection import connect
from app.text import printable


def read_model(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        stop(f"{path} is not JSON: {error}")


def stop(message: str) -> NoReturn:
    print("Error:", printable(message), file=sys.stderr)
    raise typer.Exit(1)


def checked(answer: httpx.Response) -> httpx.Response:
    if answer.is_error:
        is_problem = answer.headers.get("content-type") == "application/problem+json"
        stop(answer.json()["detail"] if is_problem else f"The service answered {answer.status_code}.")
    return answer


def run_fit(file: Path, model: Any, subset: str | None, options: str | None, url: str | None) -> None:
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("starting", total=None)
    try:
        with bar, connect(url) as client:
            bar.update(task, description="uploading")
            with file.open("rb") as content:
                files, form = {"file": (file.name, content)}, {"options": options or "{}"}
                dataset = checked(client.post("/v1/datasets", files=files, data=form)).json()
            for note in dataset["notes"]:
                console.out("Note:", printable(note), highlight=False)
            answer = client.post("/v1/fits", json={"dataset_id": dataset["id"], "model": model, "subset": subset})
            if answer.is_error:
                client.delete(f"/v1/datasets/{dataset['id']}")
            fit = checked(answer).json()
            try:
                while fit["status"] in ("queued", "running"):
                    bar.update(task, description=fit["stage"] or fit["status"], completed=fit["progress"], total=1)
                    fit = checked(client.get(f"/v1/fits/{fit['id']}", params={"wait": 0.25})).json()
            except KeyboardInterrupt:
                client.post(f"/v1/fits/{fit['id']}/cancel")
                raise
            bar.stop()
            if fit["status"] != "succeeded":
                stop(fit["error"]["message"] if fit["error"] else "The fit was cancelled.")
            print(checked(client.get(f"/v1/fits/{fit['id']}/summary")).text, end="", flush=True)
    except httpx.TransportError as error:
        stop(f"The service cannot be reached: {error}")
