// What a manifest can ask for, and what is refused.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, mkdirSync, symlinkSync } from "node:fs";
import process from "node:process";
import {
  Manifest, SandboxUnsupportedFeatureError, dir, file, gitRepo, localDir, localFile, s3Mount,
} from "@openai/agents/sandbox";
import { play, put, sh, test } from "./support.js";

test("entries, modes, variables and the root", async ({ open }) => {
  chmodSync(put("source/bin/tool", "tool\n"), 0o700);
  const sandbox = await open({}, {
    root: "/srv/app",
    environment: { PLAIN: "a b", LATE: async () => "resolved" },
    entries: {
      ".vscode/x": file({ content: Uint8Array.of(104, 105, 10), permissions: 0o640 }),
      closed: dir({ permissions: 0o500, children: { "$(in) ner": file({ content: "" }) } }),
      shared: dir({ permissions: 0o1777 }),
      copy: localDir({ src: "source" }),
      one: localFile({ src: "source/bin/tool", permissions: 0o400 }),
    },
  });
  assert.equal(await sh(sandbox, `echo $PWD $PLAIN $LATE; cat .vscode/x one; ls closed
    stat -c %a .vscode/x closed shared copy/bin/tool one | xargs`),
  "/srv/app a b resolved\nhi\ntool\n$(in) ner\n640 500 1777 700 400\n");
  await sandbox.applyManifest(new Manifest({ environment: { MORE: "more" } }));
  await sandbox.materializeEntry({ path: "/srv/app/late", entry: file({ content: "late" }) });
  assert.equal(await sh(sandbox, "echo $MORE; cat late"), "more\nlate");
  assert.equal(await sh(await open({ workspaceAt: "/w" }), "pwd"), "/w\n");
  await assert.rejects(open({ workspaceAt: "/w" }, {}), /root is \/workspace/);
});

test("a repository comes by branch, commit or subpath", async ({ folder, open }) => {
  put("origin/docs/page", "first\n");
  symlinkSync("docs/page", "origin/link");
  symlinkSync(put(`${folder}/private`, "private"), "origin/out");
  const commit = execFileSync("sh", ["-ec", `git init -qb main; git add .
    c() { git -c user.name=t -c user.email=t commit -qam t; }; c; git rev-parse HEAD
    git branch old; echo second >docs/page; c`], { cwd: "origin", encoding: "utf8" }).trim();
  const repo = (more) => gitRepo({ repo: `file://${folder}/origin`, ...more });
  const sandbox = await open({}, { entries: { head: repo(), commit: repo({ ref: commit }),
    docs: repo({ ref: "old", subpath: "docs" }), page: repo({ subpath: "docs/page" }) } });
  assert.equal(await sh(sandbox, "cat head/link commit/link docs/page page; git -C head status -s"),
    "second\nfirst\nfirst\nsecond\n");
  const add = (more) => sandbox.materializeEntry({ path: "x", entry: repo(more) });
  await assert.rejects(add({ ref: "absent" }), { code: "git_clone_error" });
  await assert.rejects(add({ subpath: "out" }), { code: "git_subpath_error" });
  const guarded = await open({ policy: "workspace" }, { entries: { repo: repo() } });
  assert.equal(await sh(guarded, "git -C repo log --format=%s"), "t\n");
});

test("a local source is no link, and lies where the SDK allows", async ({ folder, open }) => {
  put("private/key", "the-key");
  put("project/skills/real");
  process.chdir("project");
  const sandbox = await open({ workspace: "." });
  const add = (entry) => sandbox.materializeEntry({ path: "copy", entry });
  await add(localDir({ src: "skills" }));
  await sh(sandbox, `ln -s ${folder}/private skills/planted`);
  await assert.rejects(add(localDir({ src: "skills" })), /planted is a link/);
  await assert.rejects(add(localDir({ src: "skills/planted" })), /is a link/);
  await assert.rejects(add(localFile({ src: "skills/planted/key" })), /a link leads to it/);
  const entries = { key: localFile({ src: "../private/key" }) };
  await assert.rejects(open({}, { entries }), /outside the current folder/);
  const extraPathGrants = [{ path: `${folder}/private`, readOnly: true }];
  assert.equal(await sh(await open({}, { entries, extraPathGrants }), "cat key"), "the-key");
  assert.equal(await sh(sandbox, "ls copy"), "real\n");
});

test("path grants are the jail's", async ({ folder, open }) => {
  const [data, out] = [`${folder}/out/data`, `${folder}/out`];
  put(`${data}/in`, "in");
  const sandbox = await open({},
    { extraPathGrants: [{ path: data, readOnly: true }, { path: out }] });
  await sh(sandbox, `cp ${data}/in ${out}; ! touch ${data}/new`);
  assert.ok(existsSync(`${out}/in`) && !existsSync(`${data}/new`));
  assert.deepEqual([data, out].map((path) =>
    sandbox.createEditor().canAccessPathForEdit(`${path}/x`)), [false, true]);
  assert.equal(sandbox.receipts[0].policy, "workspace"); // which protects what is granted
  await assert.rejects(sandbox.applyManifest(new Manifest({ extraPathGrants: [{ path: data }] })),
    SandboxUnsupportedFeatureError);
});

test("the adapter keeps nothing where the jail can write", async ({ folder, client, open }) => {
  await assert.rejects(open({ write: [folder] }), /the jail could write in/);
  const entries = { repo: gitRepo({ repo: `file://${folder}/absent` }) };
  await assert.rejects(open({ workspace: "." }, { entries }), /the jail could write in/);
  const saving = client({ workspace: ".", snapshot: { type: "local", baseDir: "saved" } });
  const { state } = await saving.create();
  await assert.rejects(saving.serializeSessionState(state), /the jail could write in/);
});

test("nor where a link in the workspace could lead it", async ({ folder, client }) => {
  for (const path of ["real/project", "elsewhere"]) mkdirSync(path, { recursive: true });
  symlinkSync("real", "alias");
  symlinkSync(`${folder}/elsewhere`, "real/project/saved");
  const save = async (baseDir) => {
    const saving = client({ workspace: "real/project", snapshot: { type: "local", baseDir } });
    return saving.serializeSessionState((await saving.create()).state);
  };
  await assert.rejects(save("alias/project/saved"), /the jail could write in/);
  await save("elsewhere");
});

test("what cannot be honoured is refused", async ({ folder, client, open }) => {
  for (const manifest of [
    { users: [{ name: "bob" }] },
    { groups: [{ name: "staff" }] },
    { entries: { a: dir({ children: { b: file({ content: "", group: { name: "staff" } }) } }) } },
    { entries: { a: s3Mount({ bucket: "b", mountStrategy: { type: "docker_volume" } }) } },
    { entries: { a: { type: "mount", source: folder, mountStrategy: { type: "local_bind" } } } },
    { extraPathGrants: [{ path: "/data", hostPath: folder }] },
  ]) await assert.rejects(open({}, manifest), SandboxUnsupportedFeatureError);
  await assert.rejects(play({ client: client() }, [], { runAs: "bob" }),
    SandboxUnsupportedFeatureError);
  const secrets = [{ name: "TOKEN", value: "v", hosts: ["api.invalid"] }];
  await assert.rejects(open({ secrets }, { environment: { TOKEN: "v" } }), /TOKEN is a secret/);
  mkdirSync("project");
  const entries = { ".envrc": file({ content: "" }) };
  await assert.rejects(open({ workspace: "project" }, { entries }), /\.envrc did not stay/);
});
