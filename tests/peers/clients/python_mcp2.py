"""PyPI `mcp` 2.x as a puppet. The argument is its mode: `auto` or `legacy`."""

import asyncio
import sys
from contextlib import asynccontextmanager

from mcp import Client, types

import puppet

NEW = "2026-07-28"


class Connection(puppet.Connection):
    @asynccontextmanager
    async def connected(self, url, level):
        async with Client(
            url,
            mode=sys.argv[1],
            log_level=level,
            logging_callback=self.on_log,
            elicitation_callback=self.on_question,
            message_handler=self.on_message,
        ) as self.client:
            if level and self.client.protocol_version != NEW:
                await self.client.set_logging_level(level)
            yield self.client.protocol_version

    def send(self, method, params):
        match method:
            case "tools/list":
                return self.client.list_tools()
            case "tools/call":
                return self.client.call_tool(**params, progress_callback=self.on_progress)
            case "resources/list":
                return self.client.list_resources()
            case "resources/read":
                return self.client.read_resource(**params)
            case "prompts/list":
                return self.client.list_prompts(**params)
            case "prompts/get":
                return self.client.get_prompt(**params)
            case "completion/complete":
                return self.client.complete(types.PromptReference(**params["ref"]), params["argument"])

    async def watch(self, uri):
        if self.client.protocol_version != NEW:
            await self.client.subscribe_resource(uri)
            return

        async def listen():
            async with self.client.listen(tools_list_changed=True, resource_subscriptions=[uri]):
                acknowledged.set()
                await self.closing.wait()

        acknowledged = asyncio.Event()
        self.listener = asyncio.create_task(listen())
        await acknowledged.wait()


if __name__ == "__main__":
    asyncio.run(puppet.serve(Connection))
