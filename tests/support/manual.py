"""Reads the README and docs/: their fenced examples, their links and their anchors."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_RUN = "<sub>Not run by the manual's tests: "
FENCE = re.compile(r"^(`{3,})([^`\n]*)\n(.*?)^\1\n", re.M | re.S)
HEADING = re.compile(r"^#+ (.*)", re.M)


@dataclass
class Example:
    place: str
    kind: str
    # What follows the kind on the fence.
    words: list[str]
    text: str
    is_run: bool
    # The `text` block directly after it.
    output: str | None = None


@dataclass
class Section:
    name: str
    examples: list[Example] = field(default_factory=list)

    @property
    def words(self):
        return {word for example in self.examples for word in example.words}


def prose(text):
    """The page with its examples blanked out, so that offsets stay as they are."""
    return FENCE.sub(lambda fence: " " * (len(fence[0]) - 1) + "\n", text)


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def anchors(text):
    return {anchor(heading) for heading in HEADING.findall(prose(text))}


def links(text):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(text)))
    return [target for target in targets if "://" not in target]


def sections(name, text):
    """The examples of a page, by the heading that they stand under."""
    found, outside, end = {}, prose(text), None
    assert "```" not in outside, f"{name} has a fence that is indented or not closed"
    for fence in FENCE.finditer(text):
        title = f"{name}#{anchor(HEADING.findall(outside, 0, fence.start())[-1])}"
        examples = found.setdefault(title, Section(title)).examples
        kind, *words = fence[2].split() or [""]
        follows_example = examples and not text[end : fence.start()].strip()
        if kind == "text" and follows_example and examples[-1].output is None:
            examples[-1].output = fence[3]
        else:
            line = text.count("\n", 0, fence.start()) + 1
            is_run = not text[fence.end() :].lstrip().startswith(NOT_RUN)
            examples.append(Example(f"{name}:{line}", kind, words, fence[3], is_run))
        end = fence.end()
    return list(found.values())


def exchanges(text, prompt):
    """Each line that starts with the prompt, with the lines up to the next."""
    before, *parts = re.split(rf"^{re.escape(prompt)}(.*)\n", text, flags=re.M)
    assert parts and not before, f"it must start with {prompt!r}"
    return list(zip(parts[::2], parts[1::2], strict=True))
