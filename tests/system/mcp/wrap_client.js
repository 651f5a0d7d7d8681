// node wrap_client.js ENTRY CALLS: starts an entry as a desktop client does, and prints results.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [{ command, args, env, cwd = "/" }, calls] = process.argv.slice(2).map((x) => JSON.parse(x));
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env, cwd }), { timeout: 600_000 });
const results = [];
for (const [name, input] of calls) {
  results.push((await client.callTool({ name, arguments: input })).content[0].text);
}
await client.close();
console.log(JSON.stringify(results));
