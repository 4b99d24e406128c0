"""Runs the manual's snippets."""

import json
import re

import pytest
from support import BIN, ROOT, Server, output_of


@pytest.mark.parametrize(
    "page", ["python.md", "local.md", "inference.md", "migrating.md", "tracking.md", "merging.md"]
)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert any("assert" in snippet for snippet in snippets)
    with Server(tmp_path, "--device=cpu", "--allow-shared-memory") as server:
        monkeypatch.setenv("TENSORD_ADDRESS", server.address)
        monkeypatch.chdir(ROOT)
        exec(compile("\n".join(snippets), page, "exec"), {})


def first_snippet(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_first_commands_run(cpu_server):
    environment = {"PATH": str(BIN), "TENSORD_ADDRESS": cpu_server.address}
    command = ["/bin/sh", "-ec", first_snippet("cli.md", "sh")]
    printed = output_of(*command, cwd=ROOT, env=environment)
    assert len(json.loads(printed)["images"][0]["detections"]) == 1


def test_the_cpp_snippet_is_the_example_and_runs(cpu_server):
    assert first_snippet("client.md", "cpp") in (ROOT / "examples/cpp/remote_detect.cc").read_text()
    assert output_of(BIN / "remote_detect", cpu_server.address) == "1 0.75\n"


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
