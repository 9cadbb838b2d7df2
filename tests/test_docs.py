"""The manual's Python runs, and its links and pictures are there.

A page's blocks run in order, in one namespace and an empty folder. A block that cannot, such as
one for a user's own files, has `<!-- not run: the reason -->` on the line above it.
"""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOT_IN_THE_CORE = {"hydra", "matplotlib", "omegaconf", "pandas", "PIL", "soundfile", "soxr"}
BLOCK = re.compile(
    r"(?P<excused><!-- not run: [^\n]+ -->\s*)?^ *```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *```",
    re.DOTALL | re.MULTILINE,
)


def examples(text):
    """Each after blank lines, so that a traceback gives the page's line numbers."""
    return [
        "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        for block in BLOCK.finditer(text)
        if block["language"] in ("python", "py") and not block["excused"]
    ]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    links = re.findall(r"\]\(([^)\s]+)", text) + re.findall(r'\b(?:src|href)="([^"]+)"', text)
    return [link for link in links if not re.match("https?:", link) and not is_there(page, link)]


def is_there(page, link):
    target, _, anchor = link.partition("#")
    path = page.parent / target if target else page
    if not path.exists():
        return False
    if path.suffix == ".png":
        return path.read_bytes().startswith(b"\x89PNG")
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE) if anchor else []
    anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return not anchor or anchor in anchors


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    try:
        for code in examples(page.read_text("utf-8")):
            exec(compile(code, page, "exec"), names)
    except ModuleNotFoundError as error:
        if error.name not in NOT_IN_THE_CORE:
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_pictures_lead_somewhere(page):
    assert broken_links(page) == []


def test_only_a_marked_block_is_left_out():
    text = "<!-- not run: why -->\n```python\na\n```\n```sh\nb\n```\n- c\n  ```python\n  d\n  ```\n"
    assert examples(text) == ["\n" * 9 + "d\n"]


def test_what_is_missing_is_found(tmp_path):
    (tmp_path / "empty.png").touch()
    page = tmp_path / "page.md"
    page.write_text('# A `b`\n[x](#a-b) [x](#c) ![x](empty.png) <img src="gone.png"> `f[0](x)`')
    assert broken_links(page) == ["#c", "empty.png", "gone.png"]


def test_the_new_augmentation_takes_20_lines():
    code, *_ = examples((ROOT / "docs/architecture.md").read_text("utf-8"))
    assert "(Augmentation):" in code
    assert len(code.strip().splitlines()) <= 20
