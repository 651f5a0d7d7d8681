// A server on the SDK that speaks 2026-07-28. Its one tool counts its own calls.
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

let calls = 0;

serveStdio(() => {
  const server = new McpServer({ name: "counter", version: "1" });
  server.registerTool("count", {}, () => ({ content: [{ type: "text", text: `${++calls}` }] }));
  server.registerTool("die", {}, () => process.exit(3));
  return server;
});
