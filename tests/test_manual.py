"""The commands of the README, the tutorial and the guides run as they stand, and no link is broken."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.processes import environment

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]

# For each guide: what its commands print without a broker, and what only its part on Kafka prints.
GUIDES = {
    "risk": (["origin_label_rate_3h", '"reasons"'], "labels_learned 19,758"),
    "number": (["performance drift at row 3,", '"upper"'], "labels_learned 6,000"),
    "drift": (["distance rose", '"summary"'], "From Kafka: distance"),
    "budget": (["Regret: mean"], "Budget 150"),
    "buying": (["Buying all 7"], "labels_learned"),
}


def follow(page, folder, **variables):
    """Run a page's blocks in one shell. Its lines with make are those that have set up this very test."""
    script = ""
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S):
        for target in re.findall(r"^make (\w+)", block, re.M):
            subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)
        script += (
            re.sub(r"(?m)^make .*", "", block) if language == "sh" else f"python - <<'END'\n{block}END\n"
        )
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "cli").mkdir()
    (folder / "cli" / "data").symlink_to(ROOT / "cli" / "data")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (folder / "output").open("w") as output:
        options = {"cwd": folder, "stdout": output, "stderr": output, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-ec", script], env=environment(PATH=path, **variables), **options)
        try:
            status = shell.wait(280)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # a worker that a failure has left behind
    printed = (folder / "output").read_text()
    assert status == 0, printed
    return printed


def test_the_readme(tmp_path):
    assert "20,000 rows" in follow(ROOT / "README.md", tmp_path)
    assert "Accuracy along the stream" in (tmp_path / "report.html").read_text()


def test_the_page_on_python(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "python.md").read_text(), re.M | re.S)
    (tmp_path / "page.md").write_text(f"```python\n{''.join(blocks)}```")
    assert "true_label" in follow(tmp_path / "page.md", tmp_path)


def test_the_tutorial(brokers, tmp_path):
    printed = follow(ROOT / "docs" / "tutorial.md", tmp_path, THALWEG_BROKERS=brokers)
    for expected in ("{'", "In shadow: ", "on 20,000 labels", "Verification passed"):
        assert expected in printed


@pytest.mark.parametrize("name", ["number", "budget"])
def test_a_guide_as_far_as_kafka(name, tmp_path):
    text = (ROOT / "docs" / "guides" / f"{name}.md").read_text()
    (tmp_path / "page.md").write_text(text[: text.index("## Run it on Kafka")])
    printed = follow(tmp_path / "page.md", tmp_path)
    for expected in GUIDES[name][0]:
        assert expected in printed


@pytest.mark.long
@pytest.mark.parametrize("page", sorted((ROOT / "docs" / "guides").glob("*.md")), ids=lambda page: page.stem)
def test_a_whole_guide(page, brokers, tmp_path):
    printed = follow(page, tmp_path, THALWEG_BROKERS=brokers)
    offline, on_kafka = GUIDES[page.stem]
    for expected in (*offline, on_kafka):
        assert expected in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
