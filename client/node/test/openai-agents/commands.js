// Commands, ports and closing.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readdirSync, statSync } from "node:fs";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { LONG, assertNothingLeft, put, sh, test, until } from "./support.js";

const start = (sandbox, cmd, more) => sandbox.exec({ cmd, yieldTimeMs: 0, ...more });

test("a command has its folder, shell and two streams", async ({ open }) => {
  const sandbox = await open();
  const run = (args) => sandbox.exec({ yieldTimeMs: LONG, ...args });
  await sh(sandbox, "mkdir 'a b'");
  const { stdout, stderr, exitCode } = await run(
    { cmd: "pwd; echo $0 >&2; kill -9 $$", workdir: "a b", shell: "/bin/sh", login: false });
  assert.deepEqual([stdout, stderr, exitCode], ["/workspace/a b\n", "/bin/sh\n", 137]);
  const absent = await run({ cmd: "true", shell: "/absent" });
  assert.match(absent.output, /^\[tooljail\] Ended \(exec_failed\)/);
  assert.notEqual(absent.exitCode, 0);
  await assert.rejects(run({ cmd: "id", runAs: "root" }), { code: "unsupported_feature" });
});

test("a login shell reads its profile, and keeps the sandbox's PATH", async ({ open }) => {
  const sandbox = await open({}, { environment: { PATH: "/mine:/usr/bin:/bin" } });
  await sh(sandbox, "echo 'PATH=/theirs' >~/.profile");
  assert.equal(await sh(sandbox, "echo $PATH"), "/mine:/usr/bin:/bin:/theirs\n");
});

test("a terminal takes later input and Ctrl-C, and nothing is said twice", async ({ open }) => {
  const sandbox = await open();
  const { sessionId, output } =
    await start(sandbox, "test -t 0 && echo ready; read a; echo got-$a; exec cat", { tty: true });
  let all = await until(sandbox, sessionId, /ready/, output);
  all += await sandbox.writeStdin({ sessionId, chars: "it\n" });
  all = await until(sandbox, sessionId, /got-it/, all);
  all += await sandbox.writeStdin({ sessionId, chars: "\u0003", yieldTimeMs: LONG });
  assert.deepEqual(all.match(/ready|got-it|code \d+/g), ["ready", "got-it", "code 130"]);
  assert.match(await sandbox.writeStdin({ sessionId }), /code 1\n.*session not found: 1$/s);
});

test("a character may be split between two polls", async ({ open }) => {
  const sandbox = await open();
  const { sessionId, output } = await start(sandbox, "printf 'a\\303'; read _; printf '\\251'");
  await until(sandbox, sessionId, /a$/, output);
  assert.match(await sandbox.writeStdin({ sessionId, chars: "\n", yieldTimeMs: LONG }), /:\né$/);
});

test("a command that reads nothing still yields, and Ctrl-C ends it", async ({ open }) => {
  const sandbox = await open();
  const { sessionId, output } = await start(sandbox, `echo up; exec sleep ${LONG}`);
  await until(sandbox, sessionId, /up\n/, output);
  assert.match(await sandbox.writeStdin({ sessionId, chars: "x".repeat(1 << 20), yieldTimeMs: 0 }),
    /Process running with session ID 1/);
  assert.match(await sandbox.writeStdin({ sessionId, chars: "\u0003", yieldTimeMs: LONG }),
    /code 130/);
});

test("output is bounded, and notes come after the cut", async ({ open }) => {
  const sandbox = await open();
  const flood = await sh(sandbox, "seq 500000");
  assert.match(flood, /^\[\.\.\.\d+ characters truncated from process output\.\.\.\]\n/);
  assert.ok(flood.endsWith("\n500000\n") && flood.length < (1 << 20) + 100);
  const cut = await sandbox.execCommand(
    { cmd: "seq 9999; kill $$", maxOutputTokens: 20, yieldTimeMs: LONG });
  assert.match(cut, /Original token count: .*tokens truncated.*\n\[tooljail\] Ended \(signaled\)/s);
});

test("the receipt of a command whose output is no longer kept still comes", async ({ open }) => {
  const sandbox = await open();
  const { sessionId } = await start(sandbox, "read _; echo late; exit 4");
  const first = sandbox.session.attach(sandbox.state.commands[sessionId].id);
  await first.write("\n");
  await first.wait();
  for (let n = 0; n < 33; n++) await (await sandbox.session.spawn(["true"])).wait();
  assert.match(await sandbox.writeStdin({ sessionId }), /code 4\n.*5 characters truncated/s);
});

const ECHO = `import socket
server = socket.create_server(("127.0.0.1", 8000))
print("listening", flush=True)
while peer := server.accept()[0]:
    peer.sendall(peer.makefile("rb").read().upper())
    peer.close()`;

test("a port is forwarded until the sandbox closes", async ({ open }) => {
  const sandbox = await open({ exposedPorts: [8000] }, { environment: { ECHO } });
  const { host, port } = await sandbox.resolveExposedPort(8000);
  assert.equal(host, "127.0.0.1");
  assert.equal(await text(connect(port, host)), ""); // nothing listens yet
  const { sessionId, output } = await start(sandbox, 'python3 -c "$ECHO"');
  await until(sandbox, sessionId, /listening/, output);
  assert.equal(await text(connect(port, host).end("hello")), "HELLO");
  assert.equal((await sandbox.resolveExposedPort(8000)).port, port);
  await assert.rejects(sandbox.resolveExposedPort(8001), /not among exposedPorts/);
  const held = connect(port, host).resume().on("error", () => {});
  const ended = new Promise((resolve) => held.on("close", resolve));
  await once(held, "connect");
  await sandbox.close();
  await ended;
  await assert.rejects(once(connect(port, host), "connect"), { code: "ECONNREFUSED" });
  await assert.rejects(sandbox.resolveExposedPort(8000), { code: "exposed_port_unavailable" });
  assert.equal(sandbox.receipts.length, 2); // the server's and the session's
});

test("closing removes whatever a tool made, and follows no link", async ({ folder, open }) => {
  const outside = put(`${folder}/outside/file`);
  const { mode } = statSync(`${folder}/outside`);
  const sandbox = await open();
  await sh(sandbox, `ln -s ${folder}/outside link; mkdir -p a/b; touch a/b/c $'\\xff'
    python3 -c 'import os
for _ in range(60): os.mkdir("d" * 100); os.chdir("d" * 100)'; chmod 0 a/b a; chmod 777 .`);
  assert.equal(statSync(`tmp/${readdirSync("tmp")[0]}`).mode & 0o777, 0o700);
  await Promise.all([sandbox.close(), sandbox.delete()]);
  await assertNothingLeft();
  assert.ok(existsSync(outside));
  assert.equal(statSync(`${folder}/outside`).mode, mode);
});

test("an onReceipt that throws does not stop the cleaning up", async ({ open }) => {
  const sandbox = await open({ onReceipt() { throw new Error("mine"); } });
  await assert.rejects(sandbox.close(), /mine/);
  await assertNothingLeft();
});
