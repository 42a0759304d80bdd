import json
from pathlib import Path

import pytest

from stored import LATER


@pytest.fixture(params=["alike", "reshaped"])
def postdate(request):
    """Marks a JSON file as a later version's. That may have kept the keys that we know, or not."""

    def postdate(file: Path) -> bytes:
        stored = json.loads(file.read_text())
        if request.param == "reshaped":
            stored = {key: value if key == "format" else 0 for key, value in stored.items()}
        file.write_text(json.dumps(stored | {"version": LATER}))
        return file.read_bytes()

    return postdate
