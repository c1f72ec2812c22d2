import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_page_and_its_heading():
    broken, pages, linked = [], [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")], {ROOT / "README.md"}
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
    assert set(pages) <= linked
