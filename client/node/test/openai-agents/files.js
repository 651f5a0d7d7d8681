// The editor, images and reading.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import { put, sh, test } from "./support.js";

const PNG = Buffer.from("89504e470d0a1a0a", "hex");
const patch = (path, from, to, more) =>
  ({ type: "update_file", path, diff: `@@\n-${from}\n+${to}\n`, ...more });

test("the editor creates, updates, moves and deletes", async ({ open }) => {
  const sandbox = await open();
  const editor = sandbox.createEditor();
  await editor.createFile({ path: "src/a", diff: "+one\n+two\n+\n" });
  await sh(sandbox, "chmod 750 src/a");
  await Promise.all([patch("src/a", "one", "1"), patch("/workspace/src/a", "two", "2")]
    .map((operation) => editor.updateFile(operation)));
  await editor.updateFile(patch("src/a", "2", "II", { moveTo: "lib/b" }));
  assert.equal(await sh(sandbox, "ls src; stat -c %a lib/b; cat lib/b"), "750\n1\nII\n");
  await editor.deleteFile({ path: "lib/b" });
  assert.equal(await sandbox.pathExists("lib/b"), false);
});

test("a bad patch loses nothing", async ({ open }) => {
  const sandbox = await open();
  const editor = sandbox.createEditor();
  await sh(sandbox, "echo one >a; ln -s a alias; printf '\\377' >binary");
  const code = (name) => ({ code: `apply_patch_${name}` });
  await assert.rejects(editor.createFile({ path: "a", diff: "+x\n" }), code("invalid_path"));
  await assert.rejects(editor.updateFile(patch("a", "one", "x", { moveTo: "alias" })), /exists/);
  await assert.rejects(editor.updateFile(patch("a", "other", "x")), /other/);
  await assert.rejects(editor.updateFile(patch("binary", "a", "b")), code("decode_error"));
  await assert.rejects(editor.deleteFile({ path: "absent" }), code("file_not_found"));
  await assert.rejects(editor.createFile({ path: "../tmp/a", diff: "+x\n" }), /escape/);
  assert.equal(await sh(sandbox, "cat a"), "one\n");
});

test("files and folders are read", async ({ open }) => {
  const sandbox = await open();
  await sandbox.session.files.write("d/shot.png", PNG);
  await sh(sandbox, "mkdir d/sub; ln -s sub d/link; cp d/shot.png big; truncate -s 11M big");
  assert.deepEqual(await sandbox.viewImage({ path: "d/shot.png" }),
    { type: "image", image: { data: Uint8Array.from(PNG), mediaType: "image/png" } });
  await assert.rejects(sandbox.viewImage({ path: "big" }), /10 MB/);
  assert.deepEqual(await sandbox.readFile({ path: "big", maxBytes: 8 }), PNG);
  await assert.rejects(sandbox.readFile({ path: "absent" }), { code: "workspace_read_not_found" });
  assert.deepEqual((await sandbox.listDir({ path: "d" })).map(({ path, type }) => [path, type]),
    [["d/link", "other"], ["d/shot.png", "file"], ["d/sub", "dir"]]);
  assert.deepEqual(await Promise.all(["d", "big", "big/x"].map((path) =>
    sandbox.directoryExists(path))), [true, false, false]);
  await assert.rejects(sandbox.pathExists("d", "root"), { code: "unsupported_feature" });
});

test("a planted link leads only where the jail can go", async ({ folder, open }) => {
  const outside = put(`${folder}/outside/file`, "old\n");
  const [jailed, granted] = [await open(), await open({ write: [`${folder}/outside`] })];
  for (const sandbox of [jailed, granted]) await sh(sandbox, `ln -s ${outside} link`);
  await assert.rejects(jailed.readFile({ path: "link" }), /not found/);
  await assert.rejects(jailed.createEditor().updateFile(patch("link", "old", "new")), /not found/);
  assert.equal(`${await granted.readFile({ path: outside })}`, "old\n");
  await granted.createEditor().updateFile(patch("link", "old", "new"));
  assert.equal(readFileSync(outside, "utf8"), "new\n");
});
