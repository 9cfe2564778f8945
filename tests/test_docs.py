import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import rareevent
from rareevent.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec(compile("\n".join(examples(page)), str(page), "exec"), {"__name__": "example"})
    for source in examples(page):
        if named := re.match(r"# (\w+\.py)\n", source):
            Path(named[1]).write_text(source)
    for line in "".join(examples(page, "console")).splitlines():
        result = CliRunner().invoke(main, shlex.split(line.removeprefix("rareevent ")))
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("module", ["", "lm.", "plot."])
def test_the_api_page_lists_every_public_name(module):
    names = getattr(rareevent, module[:-1], rareevent).__all__
    listed = re.findall(r"`([\w.]+)`", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert {module + name for name in names} <= set(listed)


def test_links_lead_somewhere():
    broken = [
        (page.name, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!http|#)([\w./-]+)", page.read_text("utf-8"))
        if not (page.parent / target).exists()
    ]
    assert not broken
