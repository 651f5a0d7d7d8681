// Run by tests/system/clients/test_node_client.py. test_client_sh.py has more on what sh keeps.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes, randomUUID } from "node:crypto";
import { getEventListeners, once } from "node:events";
import { createReadStream, readdirSync, readFileSync } from "node:fs";
import { get } from "node:http";
import { Socket } from "node:net";
import { text } from "node:stream/consumers";
import * as tooljail from "../src/index.js";
import { readAll, test, workspace } from "./support.js";

const client = new tooljail.Client();

function inSession(name, body) {
  test(name, async () => {
    const session = await client.session({ workspace, workspaceAt: "/w" });
    try {
      await body(session, session.files);
    } finally {
      await session.close();
    }
  });
}

async function firstOutput(process) {
  for await (const chunk of await process.stream()) return chunk;
}

test("commands share a jail until its opener disposes of it", async () => {
  const id = randomUUID();
  const session = await tooljail.session({ id, tenant: id, env: { A: "a" }, idleTimeout: 90_500 });
  assert.equal((await session.run(["tee", "/tmp/kept"], { input: "x" })).session, id);
  const borrowed = await client.reattach(id);
  await borrowed[Symbol.asyncDispose]();
  const call = await borrowed.stream(["sh", "-c", "cat /tmp/kept; echo $A"]);
  assert.equal((await readAll(call)).map((chunk) => chunk.text).join(""), "xa\n");
  const listed = await client.sessions({ tenant: id });
  assert.deepEqual(listed.map((info) => [info.id, info.idleTimeoutUsec]), [[id, 90_500_000]]);

  await session[Symbol.asyncDispose]();
  assert.deepEqual([session.receipt.id, session.receipt.outcome], [id, "closed"]);
  assert.equal(await session.close(), session.receipt);
  assert.equal((await borrowed.close()).outcome, "closed");
  await assert.rejects(session.run(["true"]), tooljail.NoSuchSession);
  await assert.rejects(client.reattach(id), tooljail.NoSuchSession);
});

inSession("a mistaken option is not ignored", async (session, files) => {
  for (const mistake of [
    () => client.session({ input: "x" }), () => client.session({ idleTimeout: NaN }),
    () => session.run(["true"], { write: ["/srv"] }), () => session.sh(["true"]),
    () => session.sh("cat", { openInput: true }), () => files.remove("x", { force: true }),
    () => files.read("x", { maxBytes: NaN }), () => files.read("x", { encoding: "utf8" }),
    () => files.write("x", [1, 2]), () => files.write("x", undefined),
  ]) await assert.rejects(mistake, TypeError);
  await assert.rejects(session.run("true"), tooljail.InvalidRequest);
  assert.equal(await files.exists("x"), false);
});

inSession("pause and resume", async (session) => {
  await session.pause();
  assert.equal((await session.info()).state, "paused");
  await assert.rejects(session.run(["true"]), tooljail.Busy);
  await session.resume();
  assert.ok((await session.run(["true"])).ok);
});

inSession("sh keeps its place, and options hold for one script", async (session) => {
  assert.equal((await session.sh("cd /tmp; export A='1\n2'; exit 3")).exitCode, 3);
  const show = async (options) => (await session.sh('echo "$PWD $A" >&2', options)).stderr.text;
  assert.equal(await show({ cwd: "/usr", env: { A: "given" } }), "/usr given\n");
  assert.equal(await show(), "/tmp 1\n2\n");
  assert.equal(await show({ mergeOutput: true }), "");
});

inSession("commands reuse a connection", async (session) => {
  const before = readdirSync("/proc/self/fd");
  for (let round = 0; round < 5; round++) await session.run(["true"]);
  assert.ok(readdirSync("/proc/self/fd").length <= before.length);
});

inSession("a detached command", async (session) => {
  const started = await session.spawn({ script: "read a; echo $a; sleep 600" },
    { openInput: true });
  const process = session.attach(started.id);
  await process.write("one\n");
  assert.equal((await firstOutput(process)).text, "one\n");
  await assert.rejects(process.wait({ signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
  assert.deepEqual([await process.poll(), (await process.output()).marked], [null, "one\n"]);
  assert.equal((await process.kill()).outcome, "canceled");
  await session.close();
  assert.equal((await started.poll()).outcome, "canceled");
  await assert.rejects(session.attach("absent").wait(), tooljail.NoSuchCall);
});

inSession("a detached command that never starts, and one that says too much", async (session) => {
  const absent = await session.spawn(["no-such-tool"]);
  assert.equal((await absent.wait()).outcome, "exec_failed");
  assert.equal((await absent.output()).text, "");
  const loud = await session.spawn(["seq", "100000"], { outputBytes: 1000 });
  await loud.wait();
  const [{ droppedBytes }, kept] = [await firstOutput(loud), await loud.output()];
  assert.equal(droppedBytes + kept.data.length, 588_895);
  assert.equal(kept.marked, `[${droppedBytes} bytes left out]\n${kept.text}`);
});

inSession("files", async (session, files) => {
  await files.write("a/b/text", "\ufeffé", { mode: 0o600 });
  await files.write("a/b/text", Buffer.from("\n"), { append: true });
  assert.equal(await files.readText("a/b/text"), "\ufeffé\n");
  assert.equal(readFileSync(`${workspace}/a/b/text`, "utf8"), "\ufeffé\n");
  await files.write("a/empty", []);
  assert.equal((await files.read("/w/a/empty")).length, 0);
  await files.makeFolder("a/c/d");
  await session.run(["ln", "-s", "b/text", "a/link"]);
  assert.deepEqual((await files.list("a")).map(({ kind }) => kind),
    ["folder", "folder", "file", "link"]);
  assert.equal((await files.stat("a/link")).mode, 0o600);
  assert.equal((await files.stat("a/link", { follow: false })).target, "b/text");
  assert.deepEqual([await files.exists("a"), await files.exists("a/link/x")], [true, false]);
  await files.remove("a", { recursive: true });
  assert.deepEqual(await files.list(), []);
});

inSession("large files are streamed", async (_, files) => {
  const data = randomBytes((20 << 20) + 1);
  await files.write("large", [data.subarray(0, 5), "", data.subarray(5)]);
  await files.write("/tmp/one", createReadStream(`${workspace}/large`));
  await files.write("/tmp/two", files.readStream("/tmp/one"));
  assert.ok((await files.read("/tmp/two", { maxBytes: data.length })).equals(data));
  await assert.rejects(files.read("large", { maxBytes: data.length - 1 }), /maxBytes/);
  await assert.rejects(files.readText("large"), TypeError);
  await files.remove("large");
});

inSession("a transfer that fails or is aborted leaves the old file", async (_, files) => {
  await files.write("/tmp/file", "old");
  await assert.rejects(files.write("/tmp/file", createReadStream(`${workspace}/absent`)),
    { code: "ENOENT" });
  const controller = new AbortController();
  function* pieces() {
    yield Buffer.alloc(3 << 20);
    controller.abort();
  }
  await assert.rejects(files.write("/tmp/file", pieces(), { signal: controller.signal }),
    { name: "AbortError" });
  const { signal } = new AbortController();
  assert.equal(await files.readText("/tmp/file", { signal }), "old");
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

inSession("errors have Node's codes", async (session, files) => {
  await session.sh("mkfifo /tmp/fifo");
  for (const [use, name, code] of [
    [() => files.read("absent"), "NoSuchFile", "ENOENT"],
    [() => files.read("."), "IsAFolder", "EISDIR"],
    [() => files.list("/etc/passwd"), "NotAFolder", "ENOTDIR"],
    [() => files.write("/usr/new", "x"), "FileDenied", "EACCES"],
    [() => files.read("/tmp/fifo"), "FileFailed", "EIO"],
    [() => session.connect(8000), "PortClosed", "ECONNREFUSED"],
  ]) await assert.rejects(use, { name, code });
});

inSession("connect gives a socket that http can use", async (session) => {
  await session.files.write("/tmp/site/page", "hello");
  await firstOutput(await session.spawn(
    ["python3", "-um", "http.server", "-b", "127.0.0.1", "8000"], { cwd: "/tmp/site" }));
  const socket = await session.connect(8000);
  assert.ok(socket instanceof Socket);
  const [response] = await once(get({ path: "/page", createConnection: () => socket }), "response");
  assert.equal(await text(response), "hello");
});
