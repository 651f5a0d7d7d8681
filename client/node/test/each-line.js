// Runs each line of its input as a shell command, through one client, and prints how it went.
// tests/system/clients/test_node_client.py restarts the supervisor between and during the lines.
import process from "node:process";
import { createInterface } from "node:readline";
import { Client } from "../src/index.js";

const [socket, workspace] = process.argv.slice(2);
const client = new Client({ socket, connectTimeout: 30_000 });
for await (const line of createInterface({ input: process.stdin })) {
  const result = client.run(["sh", "-c", line], { workspace });
  console.log(await result.then((receipt) => receipt.outcome, (error) => error.name));
}
