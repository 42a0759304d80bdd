"""PyPI `mcp` 1.x as a puppet."""

import asyncio
from contextlib import asynccontextmanager

from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client

import puppet


class Connection(puppet.Connection):
    @asynccontextmanager
    async def connected(self, url, level):
        async with (
            streamable_http_client(url) as (reader, writer, _),
            ClientSession(
                reader,
                writer,
                logging_callback=self.on_log,
                elicitation_callback=self.on_question,
                message_handler=lambda message: self.on_message(getattr(message, "root", message)),
            ) as self.session,
        ):
            opening = await self.session.initialize()
            if level:
                await self.session.set_logging_level(level)
            yield opening.protocolVersion

    def send(self, method, params):
        match method:
            case "tools/list":
                return self.session.list_tools()
            case "tools/call":
                return self.call_tool(params)
            case "resources/list":
                return self.session.list_resources()
            case "resources/read":
                return self.session.read_resource(**params)
            case "prompts/list":
                return self.session.list_prompts(params=types.PaginatedRequestParams(**params))
            case "prompts/get":
                return self.session.get_prompt(**params)
            case "completion/complete":
                return self.session.complete(types.PromptReference(**params["ref"]), params["argument"])

    async def call_tool(self, params):
        # This SDK leaves cancelling to its user, and has no public way to learn a request's id.
        request_id = self.session._request_id
        try:
            return await self.session.call_tool(**params, progress_callback=self.on_progress)
        except asyncio.CancelledError:
            cancel = types.CancelledNotification(params={"requestId": request_id})
            await self.session.send_notification(types.ClientNotification(cancel))
            raise

    async def watch(self, uri):
        await self.session.subscribe_resource(uri)


asyncio.run(puppet.serve(Connection))
