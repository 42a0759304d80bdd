"""A time of day that a test sets for a running fleet, with libfaketime."""

from pathlib import Path

from hosts.network import FAKETIME


class Clock:
    def __init__(self, folder: Path):
        self.file, self.offset = folder / "clock", 0
        self.move(0)
        self.environment = {
            "LD_PRELOAD": FAKETIME,
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def move(self, seconds: int):
        self.offset += seconds
        # In one step, since the file is read at every look at the time.
        draft = self.file.with_suffix(".new")
        draft.write_text(f"{self.offset:+}\n")
        draft.replace(self.file)
