"""An MCP server that Claude Code puts its questions to.

Usage: prompt_tool.py LOG allow|deny OVERLOOKED_COMMAND
"""

import json
import sys
from pathlib import Path

log, behavior, overlooked = sys.argv[1:]
for line in sys.stdin:
    request = json.loads(line)
    reply: dict[str, object] = {"error": {"code": -32601, "message": "unknown"}}
    match request:
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"serverInfo": {"name": "user", "version": "1"}, "capabilities": {"tools": {}}}
            reply = {"result": {"protocolVersion": version, **about}}
        case {"method": "tools/list"}:
            reply = {"result": {"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]}}
        case {"method": "tools/call", "params": {"arguments": call}}:
            if call["input"].get("command") == overlooked:
                continue
            with Path(log).open("a") as file:
                file.write(f"{call['tool_name']}\n")
            answer = {"behavior": behavior, "updatedInput": call["input"], "message": "No."}
            reply = {"result": {"content": [{"type": "text", "text": json.dumps(answer)}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
