// Run by tests/system/clients/test_node_client.py.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { execFileSync } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import * as tooljail from "../src/index.js";
import { test, workspace as parent } from "./support.js";

const client = new tooljail.Client();
const MIB = 1 << 20;

/** Gives `body` a stage in a tenant and a workspace of its own. */
function withStage(title, body) {
  test(title, () => {
    const name = randomUUID();
    const jail = { workspace: `${parent}/${name}`, stage: name, tenant: name };
    mkdirSync(jail.workspace);
    const sh = (script, options) => client.run(["sh", "-ec", script], { ...jail, ...options });
    return body({ ...jail, jail, sh, stage: tooljail.stage(name, { tenant: name }) });
  });
}

const listed = (changes) => changes.map(({ path, change }) => `${change} ${path}`).sort();

withStage("a stage is seen, committed and discarded", async ({ stage, sh, workspace, tenant }) => {
  writeFileSync(`${workspace}/removed`, "old");
  assert.deepEqual((await sh("echo new > made; rm removed")).stage,
    { name: stage.name, added: 1, modified: 0, deleted: 1, protected: 0, pending: 2 });
  assert.deepEqual(listed(await stage.diff()), ["added made", "deleted removed"]);
  assert.deepEqual((await client.stages({ tenant })).map((info) => info.workspace), [workspace]);
  await assert.rejects(client.stage(stage.name).diff(), tooljail.NoSuchStage);
  assert.deepEqual(readdirSync(workspace), ["removed"]);
  assert.deepEqual(await stage.commit(),
    { ok: true, applied: 2, heldCount: 0, held: [], conflictCount: 0, conflicts: [] });
  assert.deepEqual(readdirSync(workspace), ["made"]);
  assert.deepEqual([await stage.diff(), (await stage.patch()).length], [[], 0]);
  await stage.discard();
  await assert.rejects(stage.commit(), tooljail.NoSuchStage);
});

withStage("held paths and conflicts are results", async ({ stage, sh, workspace }) => {
  writeFileSync(`${workspace}/both`, "old");
  await sh("mkdir .vscode; echo tool | tee both .vscode/tasks.json");
  writeFileSync(`${workspace}/both`, "the host's");
  const refused = await stage.commit();
  assert.deepEqual([refused.ok, refused.applied, listed(refused.conflicts)],
    [false, 0, ["modified both"]]);
  const partial = await stage.commit({ overwrite: ["both"] });
  assert.deepEqual([partial.ok, partial.applied, partial.held.map((c) => `${c.pathBytes}`)],
    [false, 1, [".vscode/tasks.json"]]);
  assert.ok((await stage.commit({ allow: [".vscode"] })).ok);
});

withStage("a mistaken option is not ignored", async ({ stage, sh, tenant }) => {
  await sh("touch made");
  assert.throws(() => client.stage(stage.name, { tennant: tenant }), TypeError);
  for (const method of ["diff", "patch", "commit", "discard", "checkpoint"]) {
    await assert.rejects(stage[method]({ tenant }), TypeError);
    await assert.rejects(stage[method]({ signal: AbortSignal.abort() }), { name: "AbortError" });
  }
  await assert.rejects(stage.commit({ allow: ".vscode" }), tooljail.InvalidRequest);
  await assert.rejects(stage.rollback(), tooljail.InvalidRequest);
  await assert.rejects(sh("true", { stage: "" }), tooljail.InvalidRequest);
  assert.deepEqual(listed(await stage.diff()), ["added made"]);
});

withStage("a path that is not text is usable", async ({ stage, sh }) => {
  await sh("touch é $(printf 'a\\377')");
  assert.deepEqual((await stage.diff()).map((change) => change.pathBytes).sort(Buffer.compare),
    [Buffer.from("a\xff", "latin1"), Buffer.from("é")]);
});

withStage("a diff may be larger than one reply", async ({ stage, sh }) => {
  const folder = Array(12).fill("f".repeat(250)).join("/");
  await sh(`mkdir -p ${folder}; cd ${folder}; seq 6000 | xargs touch`);
  assert.equal(new Set(listed(await stage.diff())).size, 6000);
});

withStage("git applies the patch", async ({ stage, sh, workspace }) => {
  const input = randomBytes(2 * MIB);
  await sh("cat > binary; printf '\\033[1m\\n' > bold", { input });
  await assert.rejects(stage.patch({ maxBytes: 1000 }), tooljail.FileFailed);
  assert.ok((await stage.patch({ raw: true })).includes("+\x1b[1m\n"));
  execFileSync("git", ["apply"], { input: await stage.patch(), cwd: workspace });
  assert.ok(readFileSync(`${workspace}/binary`).equals(input));
});

withStage("discarded writes and caches leave nothing", async ({ sh, workspace }) => {
  const cache = `${workspace}-cache`;
  mkdirSync(cache);
  const receipt = await sh(`touch made ${cache}/entry`,
    { stage: undefined, discard: true, cache: [cache] });
  assert.deepEqual([receipt.ok, receipt.stage.name], [true, null]);
  assert.deepEqual([readdirSync(workspace), readdirSync(cache)], [[], []]);
});

withStage("a stage has a size", async ({ stage, sh }) => {
  const { ok, enforced, limits } = await sh("head -c 64M /dev/zero > big", { diskBytes: 16 * MIB });
  assert.deepEqual([ok, enforced.disk, limits.diskBytes], [false, "image", 16 * MIB]);
  await stage.discard();
});

withStage("a session's shell outlasts checkpoint and rollback", async ({ jail }) => {
  const session = await client.session({ ...jail, workspaceAt: "/w" });
  try {
    assert.equal((await session.info()).stage, jail.stage);
    await session.sh("mkdir src; cd src; echo good > file; export A=1; sleep 600 &");
    const good = await session.stage.checkpoint();
    assert.ok((await session.sh("echo bad > file")).ok);
    await (await client.reattach(session.id)).stage.rollback(good);
    assert.equal((await session.sh("echo $PWD $A; cat file")).stdout.text, "/w/src 1\ngood\n");
    await assert.rejects(session.stage.discard(), tooljail.Busy);
  } finally {
    await session.close();
  }
});
