"""Reads a recording with the MCAP project's own Python reader."""

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mcap.reader import NonSeekingReader
from mcap_protobuf.decoder import DecoderFactory


class Message(NamedTuple):
    schema: str
    log_time: int
    publish_time: int
    value: object


def read(file: Path | str) -> dict[str, list[Message]]:
    """The messages of each topic. It fails for a file that is not whole."""
    topics, decoders = defaultdict(list), DecoderFactory()
    with Path(file).open("rb") as stream:
        for schema, channel, message in NonSeekingReader(stream, validate_crcs=True).iter_messages():
            decode = decoders.decoder_for(channel.message_encoding, schema) or json.loads
            topics[channel.topic].append(
                Message(schema.name, message.log_time, message.publish_time, decode(message.data))
            )
    return topics


def tags(file: Path | str, robot: str) -> list[object]:
    """The `tag` of each call of the robot that succeeded."""
    calls = [it.value for it in read(file)[f"/{robot}/calls"]]
    return [it["arguments"].get("tag") for it in calls if it["outcome"] == "ok"]
