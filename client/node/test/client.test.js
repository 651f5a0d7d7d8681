// Run by tests/system/clients/test_node_client.py, which provides a supervisor and a workspace.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes, randomUUID } from "node:crypto";
import { getEventListeners } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import * as tooljail from "../src/index.js";
import { readAll, test, workspace } from "./support.js";

const client = new tooljail.Client();
const sh = (script) => ["sh", "-c", script];

async function loggedOutcome(id) {
  for (let tries = 0; ; tries++) {
    try {
      return (await client.receipt(id)).outcome;
    } catch (error) {
      if (!(error instanceof tooljail.Refused) || tries > 1000) throw error;
      await sleep(20);
    }
  }
}

test("run returns the receipt", async () => {
  const receipt = await tooljail.run(sh("cat; echo $K >&2; echo x > made; exit 3"), {
    workspace, input: "é", env: { K: "v" }, tenant: "a", labels: { turn: "1" }, timeout: 20_000 });
  assert.deepEqual([receipt.outcome, receipt.exitCode, receipt.ok], ["exited", 3, false]);
  assert.deepEqual([receipt.stdout.text, receipt.stderr.text], ["é", "v\n"]);
  assert.deepEqual([receipt.tenant, receipt.labels], ["a", { turn: "1" }]);
  assert.equal(receipt.limits.timeoutUsec, 20_000_000);
  assert.equal(readFileSync(`${workspace}/made`, "utf8"), "x\n");
});

test("a hindered call has hints", async () => {
  const receipt = await client.run(["touch", "file"], { workspace, policy: "readonly" });
  assert.match(receipt.hints[0], /--policy workspace/);
});

test("bytes that are not text survive", async () => {
  const input = randomBytes(500_000);
  const receipt = await client.run(["cat"], { input });
  assert.ok(receipt.ok && receipt.stdout.data.equals(input));
});

test("the workspace can appear elsewhere", async () => {
  const receipt = await client.run(["pwd"], { workspace, workspaceAt: "/workspace" });
  assert.equal(receipt.stdout.text, "/workspace\n");
});

test("merged output is in order, and a cut is marked", async () => {
  const script = sh("for n in 1 2 3; do echo out $n; echo err $n >&2; done");
  const whole = await client.run(script, { mergeOutput: true });
  assert.equal(whole.stdout.marked, "out 1\nerr 1\nout 2\nerr 2\nout 3\nerr 3\n");
  const cut = await client.run(script, { mergeOutput: true, outputBytes: 16 });
  assert.equal(cut.stdout.marked, "out 1\ner\n[20 bytes left out]\n3\nerr 3\n");
  await assert.rejects(client.run([], { mergeOutput: true }), tooljail.InvalidRequest);
});

test("a limit ends the call with a receipt", async () => {
  assert.equal((await client.run(["sleep", "600"], { timeout: 50 })).outcome, "timeout");
});

test("refusals are typed and say whether to retry", async () => {
  await assert.rejects(client.run(["true"], { policy: "absent" }), (error) =>
    error instanceof tooljail.InvalidRequest && !error.retry && /absent/.test(error.message));
  await assert.rejects(client.run(["true"], { workspace: "" }), tooljail.InvalidRequest);
  await assert.rejects(client.request("Absent"), { name: "Refused", message: /MethodNotFound/ });
  await assert.rejects(client.run(["cat"], { input: Buffer.alloc(50 << 20) }),
    { name: "InvalidRequest", retry: false });
  const alone = new tooljail.Client({ socket: `${workspace}/absent`, connectTimeout: 0 });
  await assert.rejects(alone.run(["true"]), { name: "Unavailable", retry: true });
});

test("a mistaken option is not ignored", async () => {
  const mistakes = [{ timout: 1 }, { timeout: NaN }, { tasks: Infinity }, { openInput: true }];
  for (const options of mistakes) await assert.rejects(client.run(["true"], options), TypeError);
  assert.throws(() => new tooljail.Client({ path: "x" }), /unknown option path/);
});

test("a stream is a conversation", async () => {
  const script = "read a; echo $a; read b; printf '\\303' >&2; sleep 0.1; printf '\\251' >&2";
  const call = await client.stream(sh(script), { openInput: true });
  assert.equal(await call.write("one\n"), true);
  assert.equal((await call.read()).text, "one\n");
  await call.closeInput();
  const rest = await readAll(call);
  assert.ok(rest.every((chunk) => chunk.stream === "stderr"));
  assert.equal(rest.map((chunk) => chunk.text).join(""), "é");
  assert.equal((await call.wait()).id, call.id);
  assert.equal(await call.write("late"), false);
});

test("writes that are not awaited keep their order", async () => {
  const pieces = [randomBytes(3 << 20), randomBytes(10), randomBytes(1 << 20)];
  const call = await client.stream(["cat"], { openInput: true });
  const writes = [...pieces.map((piece) => call.write(piece)), call.closeInput()];
  const [chunks] = await Promise.all([readAll(call), ...writes]);
  assert.ok(Buffer.concat(chunks.map((chunk) => chunk.data)).equals(Buffer.concat(pieces)));
});

test("a stream that never starts still has a receipt", async () => {
  const call = await client.stream(["no-such-tool"]);
  assert.deepEqual(await readAll(call), []);
  assert.equal((await call.wait()).outcome, "exec_failed");
});

test("a terminal can be resized", async () => {
  const call = await client.stream(sh("read a; stty size"), {
    openInput: true, terminal: { rows: 24, columns: 80 } });
  await call.resize(30, 100);
  await call.write("\n");
  assert.match((await readAll(call)).map((chunk) => chunk.text).join(""), /30 100/);
});

test("cancel and sendSignal end a call with its receipt", async () => {
  const start = (tenant) => client.stream(["sleep", "600"], { tenant });
  const calls = await Promise.all(["a", "b", "gone"].map(start));
  await calls[0].cancel();
  await calls[1].sendSignal("SIGKILL");
  assert.equal(await client.cancel({ tenant: "gone" }), 1);
  const receipts = await Promise.all(calls.map((call) => call.wait()));
  assert.deepEqual(receipts.map(({ outcome }) => outcome), ["canceled", "signaled", "canceled"]);
});

test("an abort cancels a running call", async () => {
  const [controller, id] = [new AbortController(), randomUUID()];
  const { signal } = controller;
  const running = client.run(sh("touch running; sleep 600"), { workspace, id, signal });
  while (!existsSync(`${workspace}/running`)) await sleep(10);
  controller.abort();
  await assert.rejects(running, { name: "AbortError" });
  assert.equal(await loggedOutcome(id), "canceled");
});

test("an abort cancels a stream, and so does leaving its loop", async () => {
  const controller = new AbortController();
  const aborted = await client.stream(["yes"], { signal: controller.signal });
  controller.abort(new RangeError("enough"));
  await assert.rejects(aborted.wait(), RangeError);
  const left = await client.stream(["yes"]);
  for await (const chunk of left) if (chunk.text) break;
  for (const { id } of [aborted, left]) assert.equal(await loggedOutcome(id), "canceled");
});

test("an aborted signal runs nothing, and a used one keeps no listener", async () => {
  const touch = (signal) => client.run(["touch", "touched"], { workspace, signal });
  await assert.rejects(touch(AbortSignal.abort()), { name: "AbortError" });
  await client.run(["true"]);
  assert.ok(!existsSync(`${workspace}/touched`));
  const { signal } = new AbortController();
  await touch(signal);
  assert.ok(existsSync(`${workspace}/touched`));
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("many calls share a signal without a warning, and it cancels those that remain", async () => {
  const warnings = [];
  process.on("warning", (warning) => warnings.push(warning.name));
  const controller = new AbortController();
  const { signal } = controller;
  const waiting = await Promise.all([1, 2].map(() => client.stream(["sleep", "600"], { signal })));
  await Promise.all(Array.from({ length: 50 }, () => client.run(["true"], { signal })));
  assert.deepEqual(warnings, []);
  assert.equal(getEventListeners(signal, "abort").length, 1);

  controller.abort();
  for (const call of waiting) {
    await assert.rejects(call.wait(), { name: "AbortError" });
    assert.equal(await loggedOutcome(call.id), "canceled");
  }
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("calls at once get their own replies, and connections are reused", async () => {
  const own = new tooljail.Client();
  const descriptors = () => readdirSync("/proc/self/fd").length;
  const before = descriptors();
  const words = ["a", "b", "c", "d"];
  for (let round = 0; round < 3; round++) {
    const receipts = await Promise.all(words.map((word) => own.run(["printf", word])));
    assert.deepEqual(receipts.map((receipt) => receipt.stdout.text), words);
    assert.equal(descriptors(), before + words.length);
  }
  own.close();
  assert.equal(descriptors(), before);
});
