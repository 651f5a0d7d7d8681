// node scenarios.js NAME SETTING, run by test_mcp_sdk.py.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

import { Client as StatelessClient } from "@modelcontextprotocol/client";
import { StdioClientTransport as StatelessTransport } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import {
  CreateMessageRequestSchema, ListRootsRequestSchema,
} from "@modelcontextprotocol/sdk/types.js";

const { tooljail, workspace, options } = JSON.parse(process.argv[3]);
const here = (name) => fileURLToPath(new URL(name, import.meta.url));
const server = (name) => ["node", here(`node_modules/@modelcontextprotocol/${name}/dist/index.js`)];
const jailed = (...args) => [tooljail, "mcp", ...options, ...args];
const outside = (name) => path.join(workspace, "..", name);
const clients = [];

async function connect([command, ...args], capabilities = {}, handlers = []) {
  const client = new Client({ name: "test", version: "1" }, { capabilities });
  for (const [schema, handler] of handlers) client.setRequestHandler(schema, handler);
  clients.push(client);
  await client.connect(new StdioClientTransport({ command, args }));
  return client;
}

async function connectStateless([command, ...args]) {
  const versionNegotiation = { mode: { pin: "2026-07-28" } };
  const client = new StatelessClient({ name: "test", version: "1" }, { versionNegotiation });
  clients.push(client);
  await client.connect(new StatelessTransport({ command, args }));
  assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
  return client;
}

async function call(client, name, args = {}, isError = false) {
  const result = await client.callTool({ name, arguments: args });
  assert.equal(Boolean(result.isError), isError, JSON.stringify(result));
  return result.content[0].text;
}

const scenarios = {
  async filesystem() {
    const secret = outside("secret");
    fs.writeFileSync(secret, "s3cret");
    fs.writeFileSync(`${workspace}/own`, "own");
    // It takes "/" for a root and lets a call name any path below it.
    const direct = await connect([...server("server-filesystem"), "/"]);
    assert.equal(await call(direct, "read_text_file", { path: secret }), "s3cret");

    const client = await connect(jailed(...server("server-filesystem"), "/"));
    assert.deepEqual(await client.listTools(), await direct.listTools());
    assert.equal(await call(client, "read_text_file", { path: `${workspace}/own` }), "own");
    assert.match(await call(client, "read_text_file", { path: secret }, true), /ENOENT/);
  },

  async roots() {
    for (const name of ["argument", "root"]) fs.mkdirSync(`${workspace}/${name}`);
    const roots = [{ uri: pathToFileURL(`${workspace}/root`).href }];
    const client = await connect(jailed(...server("server-filesystem"), `${workspace}/argument`),
      { roots: {} }, [[ListRootsRequestSchema, () => ({ roots })]]);
    for (let i = 0; i < 2; i++) {
      assert.match(await call(client, "list_allowed_directories"), /\/root$/);
    }
  },

  // With the example from the manual.
  async rights() {
    const manual = fs.readFileSync(here("../../../docs/mcp.md"), "utf8");
    const [, example] = manual.match(/```json\n(\{\n {2}"default"[^`]*)```/);
    fs.writeFileSync(outside("tools.json"), example);
    const client = await connect(
      jailed("--tools", outside("tools.json"), ...server("server-filesystem"), workspace));
    const names = (await client.listTools()).tools.map((tool) => tool.name);
    assert(names.includes("write_file") && !names.includes("move_file"));

    const file = `${workspace}/file`;
    await call(client, "write_file", { path: file, content: "old" });
    const edits = [{ oldText: "old", newText: "new" }];
    assert.match(await call(client, "edit_file", { path: file, edits }, true), /EROFS/);
    assert.equal(await call(client, "read_text_file", { path: file }), "old");
    await assert.rejects(call(client, "move_file", { source: file, destination: `${file}2` }),
      { code: -32602 });
  },

  async everything() {
    const sample = { role: "assistant", model: "m", content: { type: "text", text: "Hi!" } };
    const client = await connect(jailed(...server("server-everything")), { sampling: {} },
      [[CreateMessageRequestSchema, () => sample]]);
    const long = (duration, steps, more) => client.callTool(
      { name: "trigger-long-running-operation", arguments: { duration, steps } }, undefined, more);

    assert.match(await call(client, "trigger-sampling-request", { prompt: "?" }), /Hi!/);
    assert((await client.listPrompts()).prompts.length > 0);

    const progress = [];
    await long(0.6, 3, { onprogress: (step) => progress.push(step.progress) });
    assert.deepEqual(progress.slice(0, 1), [1]);

    const cancel = new AbortController();
    const onprogress = () => cancel.abort();
    await assert.rejects(long(1000, 10000, { signal: cancel.signal, onprogress }));
    assert.equal(await call(client, "echo", { message: "still here" }), "Echo: still here");
  },

  async stateless() {
    const client = await connectStateless(jailed("node", here("stateless_server.js")));
    assert.equal((await client.listTools()).tools.length, 2);
    assert.equal(await call(client, "count"), "1");
    assert.match(await call(client, "die", {}, true), /exited/);
    assert.equal(await call(client, "count"), "1");
  },

  // Once it has listed the tools, the SDK checks each result against the output schema.
  async shell() {
    for (const open of [connect, connectStateless]) {
      const client = await open([tooljail, "mcp-shell", ...options]);
      assert.deepEqual((await client.listTools()).tools.map((tool) => tool.name), ["run"]);
      const result = await client.callTool({ name: "run", arguments: { command: "echo $PWD" } });
      assert.equal(result.structuredContent.stdout.text, `${workspace}\n`);
      assert.match(await call(client, "run", { command: "kill -9 $$" }, true), /signaled/);
    }
  },

  async session() {
    for (const open of [connect, connectStateless]) {
      const client = await open([tooljail, "mcp-shell", "--session", ...options]);
      await client.listTools(); // from then on, it holds results against their schemas
      await call(client, "write_file", { path: "/tmp/a", content: "kept" });
      await call(client, "run", { command: "cd /tmp" });
      const job = await client.callTool(
        { name: "run", arguments: { command: "sleep 1000", background: true } });
      assert.match(await call(client, "job_output", job.structuredContent), /running/);
      assert.match(await call(client, "run", { command: "cat a" }), /^kept/);
    }
  },

  // The manual's recipe, with a package file in the registry's place.
  async npx() {
    const [source, home] = [outside("package"), outside("home")];
    for (const folder of [source, home]) fs.mkdirSync(folder);
    fs.writeFileSync(`${source}/package.json`,
      '{"name": "demo", "version": "1.0.0", "bin": "x.mjs"}');
    fs.writeFileSync(`${source}/x.mjs`,
      `#!/usr/bin/env node\nimport "${server("server-everything")[1]}";`);
    execFileSync("tar", ["-czf", `${workspace}/demo.tgz`, "-C", outside("."), "package"]);

    execFileSync(tooljail, ["run", ...options, "--home", home, "--",
      "npx", "--offline", "-y", "-p", `${workspace}/demo.tgz`, "-c", "true"]);
    assert.equal(fs.readdirSync(`${home}/.npm/_npx`).length, 1);
    const client = await connect(
      jailed("--home", home, "npx", "--offline", "-y", "-p", `${workspace}/demo.tgz`, "demo"));
    assert.equal(await call(client, "echo", { message: "hi" }), "Echo: hi");
  },
};

try {
  await scenarios[process.argv[2]]();
  console.log("passed");
} finally {
  await Promise.all(clients.map((client) => client.close()));
}
