import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { createDeepAgent } from "deepagents";
import { TooljailSandbox } from "../src/deepagents/index.js";
import { Client, NoSuchSession, Secret } from "../src/index.js";
import { ScriptedModel } from "./deepagents-model.js";
import { test, workspace } from "./support.js";

async function using(options, body) {
  const sandbox = await TooljailSandbox.create(options);
  try {
    return await body(sandbox);
  } finally {
    await sandbox.close();
  }
}

/** What the model reads in answer to each of its calls. */
async function episode(backend, ...calls) {
  const agent = createDeepAgent({ model: new ScriptedModel(calls), backend });
  const { messages } = await agent.invoke({ messages: "go" }, { recursionLimit: 100 });
  return messages.filter(({ type }) => type === "tool").map(({ text }) => text);
}

const sh = (command) => ["execute", { command }];

test("an agent uses every tool, with no options", () => using(undefined, async (sandbox) => {
  const file_path = "/tmp/it's here/a.txt";
  const read = await episode(sandbox,
    ["write_file", { file_path, content: "one\ntwo\n" }],
    ["edit_file", { file_path, old_string: "two", new_string: "$(three)" }],
    sh("cd /tmp/it*; export WORD=kept"), sh("cat a.txt; echo $WORD >&2; exit 3"),
    ["read_file", { file_path }], ["ls", { path: dirname(file_path) }],
    ["grep", { pattern: "three", path: "/tmp" }], sh("cp a.txt ~"),
    ["glob", { pattern: "**/*.txt" }]);
  assert.equal(read[3], "one\n$(three)\nkept\n\n[Command failed with exit code 3]");
  assert.match(read[4], /\$\(three\)/);
  for (const text of read.slice(5, 7)) assert.ok(text.includes(file_path), text);
  assert.equal(read[8], "a.txt");
}));

test("a file outside the workspace is out of reach until it is granted", async () => {
  const folder = `${dirname(workspace)}/outside`;
  const file = `${folder}/note`;
  mkdirSync(folder);
  writeFileSync(file, "private");
  symlinkSync(file, `${workspace}/link`);
  const attempt = (options) => using({ workspace, ...options }, async (sandbox) => [
    ...await episode(sandbox, sh(`echo ran; cat ${file}`), ["read_file", { file_path: file }]),
    (await sandbox.downloadFiles(["link"]))[0], await sandbox.write(file, "changed")]);

  const denied = await attempt({});
  assert.match(denied[0], /^ran\n.*\n\[tooljail\] Hint: .*outside/);
  assert.doesNotMatch(denied.slice(0, 2).join(), /private/);
  assert.equal(denied[2].error, "file_not_found");
  assert.equal(readFileSync(file, "utf8"), "private");

  const granted = await attempt({ write: [folder] });
  for (const text of [...granted.slice(0, 2), `${granted[2].content}`]) {
    assert.match(text, /private/);
  }
  assert.equal(readFileSync(file, "utf8"), "changed");
});

test("a file tool's error says why", () => using({}, async (sandbox) => {
  assert.match((await sandbox.write("/usr/x", "")).error, /denied\n\[tooljail\] .*not granted/);
  assert.match((await sandbox.delete("/usr/bin/env")).error, /\n\[tooljail\] Hint: /);
  assert.match((await sandbox.ls("/tmp\0")).error, /^\[tooljail\] Not run: .*NUL/);
  await sandbox.execute("mkfifo /tmp/fifo");
  const got = await sandbox.downloadFiles(["/tmp", "/tmp/no", "/tmp/fifo", "", "/usr/bin/env"]);
  assert.deepEqual(got.map(({ error }) => error),
    ["is_directory", "file_not_found", "invalid_path", "invalid_path", null]);
}));

test("notes stay out of what is parsed, and reach the next command's output", () =>
  using({ workspace }, async (sandbox) => {
    const line = "touch: cannot touch '/usr/x': Read-only file system";
    await sandbox.write("log", `${line}\n`);
    await sandbox.execute("export PATH=/nowhere");
    for (const [name, use, expected] of [
      [".mcp.json", async () => (await sandbox.read("log")).content, `     1\t${line}\n`],
      [".vscode/tasks.json", async () => (await sandbox.grep("touch", "log")).matches,
        [{ path: "log", line: 1, text: line }]],
    ]) {
      await sandbox.write(name, "{}");
      assert.deepEqual(await use(), expected);
      assert.equal(sandbox.receipts.at(-1).warnings.length, 1);
      assert.match((await sandbox.execute("echo hi")).output, /^hi\n\[tooljail\] Warning: /);
      assert.equal((await sandbox.execute("echo hi")).output, "hi\n");
    }
  }));

test("a long result is put where the model is told to look", () => using({}, async (sandbox) => {
  const [long, page, found] = await episode(sandbox, sh("seq 100000; touch /usr/x"),
    ["read_file", { file_path: "/large_tool_results/call0.txt", offset: 77776, limit: 1 }],
    ["grep", { pattern: "77777", path: "/large_tool_results/" }]);
  assert.match(long, /\/large_tool_results\/call0.txt[^]*\[tooljail\] Hint: /);
  assert.match(page, /77777/);
  assert.match(found, /call0.txt/);
}));

test("output over the limit is marked", () => using({ outputBytes: 1000 }, async (sandbox) => {
  const { output, truncated } = await sandbox.execute("seq 10000 | tee /tmp/numbers");
  assert.ok(truncated);
  assert.match(output, /^1\n[^]*\[\d+ bytes left out\]\n[^]*\n10000\n$/);
  assert.equal((await sandbox.read("/tmp/numbers", 0, 10000)).endLine, 10000);

  const text = "x".repeat(99_999);
  await sandbox.write("/tmp/big", `${text}\n`.repeat(180));
  const found = await sandbox.grep("x", "/tmp/big");
  assert.ok(found.truncated && found.matches.length);
  assert.ok(found.matches.every((match, index) => match.text === text && match.line === index + 1));
  assert.match((await sandbox.read("/tmp/big")).content.slice(-99), /x\n\[tooljail\] .*too long/);
}));

test("a timeout ends the command, and not the sandbox", () =>
  using({ commandTimeout: 200 }, async (sandbox) => {
    const { output, exitCode } = await sandbox.execute("trap 'exit 0' TERM; sleep 600 & wait");
    assert.match(output, /\[tooljail\] Ended \(timeout\)/);
    assert.equal(exitCode, 124);
    await sandbox.session.run(["mkfifo", "/tmp/fifo"]);
    assert.match((await sandbox.grep("x", "/tmp/fifo")).error, /Ended \(timeout\)/);
  }));

test("a command that cannot run is the model's to correct", () => using({}, async (sandbox) => {
  const { output, exitCode } = await sandbox.execute("#".repeat(200_000));
  assert.match(output, /^\[tooljail\] Not run: .*128 KiB/);
  assert.equal(exitCode, 126);
  assert.equal((await sandbox.execute("kill -9 $$")).exitCode, 137);
}));

test("options reach the session, and receipts the host", async () => {
  const whole = [];
  const bytes = Buffer.from([0, 255, 13, 10]);
  const sandbox = await TooljailSandbox.create({
    client: new Client(), workspace, tenant: "acme", stage: "deep", tasks: 50,
    secrets: [new Secret("TOKEN", "the-real-value", ["a.invalid"])],
    initialFiles: { "in/bytes": bytes }, onReceipt: (receipt) => whole.push(receipt) });
  assert.deepEqual((await sandbox.downloadFiles(["in/bytes"]))[0].content, bytes);
  assert.ok(!existsSync(`${workspace}/in`));
  const { output, exitCode } = await sandbox.execute("printenv TOKEN");
  assert.ok(exitCode === 0 && !output.includes("the-real-value"));
  await Promise.all([sandbox.close(), sandbox[Symbol.asyncDispose]()]);
  assert.deepEqual(sandbox.receipts.map(({ outcome, tenant, stdout }) =>
    [outcome, tenant, stdout.text]), [["exited", "acme", ""], ["closed", "acme", ""]]);
  assert.deepEqual([whole[0].stdout.text, whole[1].id, whole[1].limits.tasks, sandbox.isRunning],
    [output, sandbox.id, 50, false]);
  await assert.rejects(sandbox.execute("true"), NoSuchSession);
  await assert.rejects(sandbox.downloadFiles(["in/bytes"]), NoSuchSession);
});

test("bad options leave no session", async () => {
  const client = new Client();
  for (const [options, message] of [
    [{ allowHost: [] }, /unknown option allowHost/], [{ client, socket: "/x" }, /not both/],
    [{ commandTimeout: "1" }, /commandTimeout/], [{ onReceipt: 1 }, /onReceipt/],
    [{ initialFiles: { "/usr/x": "" } }, /not granted/],
  ]) {
    await assert.rejects(TooljailSandbox.create({ tenant: "bad", ...options }), message);
  }
  assert.deepEqual(await client.sessions({ tenant: "bad" }), []);
});
