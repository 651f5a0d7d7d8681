"""An agent host: several tenants' tool calls at once, each in its own workspace.

    python3 agent_host.py FOLDER
"""
import asyncio
import os
import sys
from pathlib import Path

import tooljail

SECONDS = float(os.environ.get("TOOL_SECONDS", "3"))  # for each call

# What each tenant's model asked for.
COMMANDS = {
    "team-a": "echo 'print(6 * 7)' > answer.py && python3 answer.py",
    "team-b": "cat ../team-a/answer.py",
    "team-c": "sleep 600",
}


async def shell_tool(client: tooljail.AsyncClient, jobs: Path, tenant: str, command: str) -> str:
    """Returns the text that goes back to the model."""
    workspace = jobs / tenant
    workspace.mkdir(parents=True, exist_ok=True)
    try:
        receipt = await client.run(["sh", "-c", command], workspace=workspace, tenant=tenant,
                                   timeout=SECONDS, memory_bytes=256 << 20,
                                   output_bytes=16 << 10)
    except tooljail.Refused as refusal:
        return f"not run ({'try again' if refusal.retry else 'do not retry'}): {refusal}"
    output = receipt.stdout.text + receipt.stderr.text
    return output if receipt.ok else f"{output}[{receipt.outcome}] {receipt.message}"


async def main(jobs: Path) -> None:
    async with tooljail.AsyncClient() as client:
        results = await asyncio.gather(*(shell_tool(client, jobs, tenant, command)
                                         for tenant, command in COMMANDS.items()))
    for tenant, result in zip(COMMANDS, results):
        print(f"{tenant}: {result!r}")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
