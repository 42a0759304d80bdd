"""The manual's examples, so that tests run them as they are printed."""

import re

from peers import ROOT


def example(file: str, language: str, word: str) -> str:
    """The one block of this language that has the word."""
    blocks = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / file).read_text())
    [block] = [block for block in blocks if word in block]
    return block
