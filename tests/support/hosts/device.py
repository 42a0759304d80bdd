"""What a `robot.py` has heard."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from harness import wait_until


class Heard(NamedTuple):
    at: float
    word: str
    tag: object


class Device:
    def __init__(self, file: Path) -> None:
        self.file, self.offset, self.known = file, 0, []
        file.touch()

    def robot(self, **settings: object) -> dict:
        """Its entry in fleet.yaml."""
        script = Path(__file__).with_name("robot.py")
        return {"command": [sys.executable, "-I", "-S", str(script), str(self.file)], **settings}

    def heard(self) -> list[Heard]:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self.offset += len(whole + newline)
        self.known += [Heard(*json.loads(line)) for line in whole.splitlines()]
        return self.known

    def words(self) -> list[str]:
        return [it.word for it in self.heard()]

    def is_moving(self) -> bool:
        return next((it.word for it in reversed(self.heard()) if it.word in ("move", "halt")), "") == "move"

    def await_word(self, word: str, count: int = 1) -> None:
        wait_until(lambda: self.words().count(word) >= count, f"the device hears {word}")

    def await_rest(self) -> None:
        wait_until(lambda: not self.is_moving(), "the device is at rest")
