import re
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import sorespot
from sorespot.core.runs.markdown import plain

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
JOINER = "\u2060"
PIECES = [*"\\`*_{}[]<>()#|~&$!-+=.:@ \n1a", "www.", "http://x.y", "&amp;", "    ", "```", "1. "]


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join).filter(str.strip))
@example("![x](http://a.b/c.png) <img src=x> @team #12 :tada: www.a.b")
def test_any_text_is_shown_as_it_is(text):
    for frame, blocks in (
        ("{}", "paragraph"),
        ("- {}", "bullet_list list_item paragraph"),
        ("| {} |\n|-|", "table thead tr th"),
    ):
        tokens = PARSER.parse(frame.format(plain(text)))
        assert [one.type.removesuffix("_open") for one in tokens if one.nesting == 1] == blocks.split()
        (inline,) = (one.children for one in tokens if one.type == "inline")
        assert {one.type for one in inline} == {"text"}
        shown = "".join(one.content for one in inline)
        assert shown.replace(JOINER, "") == " ".join(text.split())
        assert not re.search(r"[@#]\w|://|\bwww\.|:[a-z]+:", shown)


def test_each_gate_appends_its_outcome_and_its_table(digits):
    Path("summary.md").write_text("Earlier text")
    classes = ["<b>|@zero", *"123456789"]
    sorespot.evaluate(digits.card, digits.reference, classes=classes, require="recall[*]>=99%", markdown="summary.md")
    sorespot.diff(digits.card, digits.card, digits.reference, cluster="none", markdown="summary.md")
    sorespot.replay(digits.card, digits.reference, markdown="summary.md")
    sorespot.drift(digits.card, digits.pool[0], reference=digits.reference, markdown="summary.md")
    page = PARSER.render(Path("summary.md").read_text("utf-8"))
    headings = ["evaluate: Failed", "diff: Passed", "replay", "drift: Failed"]
    assert re.findall("<h3>sorespot (.*)</h3>", page) == headings and page.startswith("<p>Earlier text</p>")
    assert "<td>recall[*]&gt;=99%</td>" in page and "<b>" not in page
