"""Relays tool calls through the official MCP SDK: sdk_client.py MODE PROGRAM [ARGUMENT...]

MODE is the SDK's: `auto` opens with server/discover, `legacy` with initialize. Each line on stdin
is a JSON-RPC tools/call; its reply is a line on stdout.
"""

import json
import os
import sys

import anyio
from anyio.to_thread import run_sync

from mcp import Client, StdioServerParameters


async def relay(mode: str, program: str, arguments: list[str]) -> None:
    server = StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        print(json.dumps({"version": client.protocol_version, "tools": names}), flush=True)
        while line := await run_sync(sys.stdin.readline):
            request = json.loads(line)
            answer = await client.call_tool(**request["params"])
            result = answer.model_dump(mode="json", by_alias=True)
            print(json.dumps({"id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    anyio.run(relay, sys.argv[1], sys.argv[2], sys.argv[3:])
