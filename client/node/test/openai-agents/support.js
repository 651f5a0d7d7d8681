// tests/system/frameworks/test_openai_agents.py provides a supervisor, a folder and a uid.
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import process from "node:process";
import { run, setTracingDisabled } from "@openai/agents";
import { Manifest, SandboxAgent } from "@openai/agents/sandbox";
import { ScriptedModel, assistantMessage, functionCall } from "@openai/agents/testing";
import { Client } from "../../src/index.js";
import { TooljailSandboxClient } from "../../src/openai-agents/index.js";
import { test as timedTest, workspace } from "../support.js";

setTracingDisabled(true);

export const LONG = 600_000; // a yield time that only the command's end cuts short
export const supervisor = new Client();

export function put(path, content = "") {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

/** Each test runs in a folder of its own, and must leave no session or temporary workspace. */
export function test(name, body) {
  timedTest(name, async () => {
    const folder = mkdtempSync(`${workspace}/test-`);
    process.chdir(folder);
    mkdirSync((process.env.TMPDIR = `${folder}/tmp`));
    const clients = [];
    const client = (options) => clients[clients.push(new TooljailSandboxClient(options)) - 1];
    const open = (options, manifest) => client(options).create(manifest && new Manifest(manifest));
    try {
      await body({ folder, client, open });
    } finally {
      for (const sandbox of clients.flatMap((each) => each.sandboxes)) await sandbox.close();
    }
    await assertNothingLeft();
  });
}

export async function assertNothingLeft() {
  assert.deepEqual(await supervisor.sessions(), []);
  assert.deepEqual(readdirSync(process.env.TMPDIR), []);
}

/** What a command prints, which must succeed. */
export async function sh(sandbox, cmd) {
  const { exitCode, output } = await sandbox.exec({ cmd, yieldTimeMs: LONG });
  assert.equal(exitCode, 0, output);
  return output;
}

/** Polls a command until all that it has answered matches. */
export async function until(sandbox, sessionId, pattern, text = "") {
  while (!pattern.test(text)) {
    assert.doesNotMatch(text, /Process exited/);
    text += await sandbox.writeStdin({ sessionId, yieldTimeMs: 0 });
  }
  return text;
}

let calls = 0;
export const call = (name, args) => [functionCall(name, args, { callId: `call-${++calls}` })];
export const exec = (cmd) => call("exec_command", { cmd, yield_time_ms: LONG });

export function scripted(steps, options) {
  const model = new ScriptedModel([...steps, [assistantMessage("done")]]);
  return new SandboxAgent({ name: "coder", model, ...options });
}

/** The tools' answers, as the model got them. */
export function answersTo({ model }) {
  model.assertComplete();
  return model.lastCall.request.input.filter(({ type }) => type === "function_call_result")
    .map(({ output }) => output.text ?? output);
}

export async function play(sandbox, steps, options) {
  const agent = scripted(steps, options);
  await run(agent, "go", { sandbox, maxTurns: 20 });
  return answersTo(agent);
}
