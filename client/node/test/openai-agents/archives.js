// Saving and restoring a workspace.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { SandboxArchiveError, file } from "@openai/agents/sandbox";
import { put, sh, supervisor, test } from "./support.js";

const tar = (...words) => execFileSync("tar", ["-cPf", "-", ...words]);
const LIST = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort";

test("an archive keeps modes and links, and no ephemeral entry", async ({ folder, open }) => {
  const outside = put(`${folder}/private`, "the-key");
  const from = await open({ read: [outside] },
    { entries: { "t*": file({ content: "passing", ephemeral: true }) } });
  await sh(from, `mkdir -p ro empty; seq 400000 >ro/big; chmod 555 ro; touch two $'\\xff'
    chmod 710 two; ln -s ${outside} link; git init -q`);
  const data = await from.persistWorkspace();
  assert.ok(!data.includes("the-key") && !data.includes("passing"));
  const to = await open();
  await sh(to, "mkdir -p stale/in; chmod 0 stale");
  await to.hydrateWorkspace(Uint8Array.from(data).buffer);
  assert.equal(await sh(to, `${LIST}; cksum ro/big`),
    await sh(from, `rm 't*'; ${LIST}; cksum ro/big`));
});

test("restoring leaves protected paths as they are", async ({ open }) => {
  const sandbox = await open({ policy: "workspace" });
  await sh(sandbox, "git init -q; echo saved >a; git add a");
  const data = await sandbox.persistWorkspace();
  await sh(sandbox, "echo changed >a; touch b; git add .");
  await sandbox.hydrateWorkspace(data);
  assert.equal(await sh(sandbox, "cat a; git status -s"), "saved\nA  a\n");
});

test("a bad archive, or one over a limit, loses nothing", async ({ open }) => {
  const sandbox = await open();
  await sh(sandbox, "touch kept");
  put("a", "x".repeat(5000));
  put("b");
  const good = tar("a", "b");
  for (const [data, archiveLimits, reason] of [
    ["", undefined, /not a whole/],
    [good.subarray(0, 1024), undefined, /not a whole/],
    [Buffer.concat([Buffer.alloc(512, "x"), Buffer.alloc(1024)]), undefined, /bad archive/],
    [tar("--transform=s,^,../,", "a"), undefined, /\.\.\//],
    [tar("-C", "/dev", "null"), undefined, /device/],
    [good, { maxInputBytes: 100 }, /maxInputBytes/],
    [good, { maxMembers: 1 }, /maxMembers/],
    [good, { maxExtractedBytes: 4999 }, /maxExtractedBytes/],
  ]) {
    await assert.rejects(sandbox.hydrateWorkspace(data, { archiveLimits }),
      (error) => error instanceof SandboxArchiveError && reason.test(error.message));
  }
  assert.equal(await sh(sandbox, "ls"), "kept\n");
  await sandbox.hydrateWorkspace(good,
    { archiveLimits: { maxMembers: 2, maxExtractedBytes: 5000 } });
  sandbox.setArchiveLimits({ maxMembers: 2 });
  await sandbox.persistWorkspace();
  sandbox.setArchiveLimits({ maxMembers: 1 });
  await assert.rejects(sandbox.persistWorkspace(), /maxMembers/);
  sandbox.setArchiveLimits({ maxInputBytes: 1000 });
  await assert.rejects(sandbox.persistWorkspace(), /more than 1000 bytes/);
});

test("an archive's link does not lead to the host", async ({ folder, open }) => {
  mkdirSync("outside");
  symlinkSync(`${folder}/outside`, "link");
  put("dir/planted");
  const data = tar("--transform=s,^dir,link,", "link", "dir/planted");
  await assert.rejects((await open()).hydrateWorkspace(data), /link\/planted/);
  assert.deepEqual(readdirSync("outside"), []);
});

test("a named workspace is replaced only if it is empty or staged", async ({ open }) => {
  put("project/mine");
  mkdirSync("empty");
  const data = tar(put("theirs"));
  const plain = await open({ workspace: "project" });
  await assert.rejects(plain.hydrateWorkspace(data), /would delete/);
  await plain.close();
  await (await open({ workspace: "empty" })).hydrateWorkspace(data);
  const staged = await open({ workspace: "project", stage: "restored" });
  await staged.hydrateWorkspace(data);
  assert.equal(await sh(staged, "ls"), "theirs\n");
  await staged.close();
  await supervisor.stage("restored").discard();
  assert.ok(existsSync("project/mine") && existsSync("empty/theirs"));
});
