// Serialized state. A second client stands for another process.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, symlinkSync, unlinkSync } from "node:fs";
import { createServer } from "node:http";
import { RunState, run } from "@openai/agents";
import { InMemoryRemoteSnapshotStore, Manifest, file, shell } from "@openai/agents/sandbox";
import {
  LONG, answersTo, assertNothingLeft, exec, put, scripted, sh, supervisor, test, until,
} from "./support.js";

const save = async (client, { state }) => JSON.stringify(await client.serializeSessionState(state));
const load = (client, json) => client.deserializeSessionState(JSON.parse(json));
const resume = async (client, json) => client.resume(await load(client, json));

/** Runs `first`, and stops to ask whether `second` may run. */
async function interrupted(sandbox, first, second, defaultManifest) {
  const needsApproval = async (_, { cmd }) => cmd === second;
  const configureTools = (tools) => tools.map((tool) => ({ ...tool, needsApproval }));
  const agent = scripted([exec(first), exec(second)],
    { capabilities: [shell({ configureTools })], defaultManifest });
  const { state } = await run(agent, "go", { sandbox });
  return { agent, state };
}

async function approve(agent, state, sandbox) {
  state.approve(state.getInterruptions()[0]);
  await run(agent, state, { sandbox });
  return answersTo(agent)[1];
}

test("a run that waited for approval goes on in another process", async ({ folder, client }) => {
  const manifest = new Manifest({
    environment: { PASSING: { value: "not-saved", ephemeral: true } },
    extraPathGrants: [{ path: put(`${folder}/data`, "granted\n"), readOnly: true }],
  });
  const options = { secrets: [{ name: "TOKEN", value: "true-value", hosts: ["api.invalid"] }] };
  const { agent, state } = await interrupted({ client: client(options) }, "echo live >/tmp/a",
    `cat /tmp/a ${folder}/data; echo $PASSING`, manifest);
  assert.doesNotMatch(`${state}`, /true-value|not-saved/);
  const later = await RunState.fromString(agent, `${state}`);
  assert.match(await approve(agent, later, { client: client(options) }),
    /\nlive\ngranted\nnot-saved\n$/);
  await assertNothingLeft();
});

test("a jail that ended during the wait is opened again", async ({ client }) => {
  const sandboxes = client();
  const { agent, state } = await interrupted({ client: sandboxes }, "echo kept >a", "cat a");
  await (await supervisor.reattach(sandboxes.sandboxes[0].session.id)).close();
  assert.match(await approve(agent, state, { client: sandboxes }), /\nkept\n$/);
  await assertNothingLeft();
});

test("options that were narrowed during the wait hold", async ({ folder, client }) => {
  const read = [put(`${folder}/data`, "granted")];
  const sandboxes = client();
  for (const [options, seen] of [[{ read }, true], [{}, false]]) {
    const { agent, state } = await interrupted({ client: sandboxes, options: { read } },
      "echo kept >a", `cat a ${read[0]}`);
    const answer = await approve(agent, state, { client: sandboxes, options });
    assert.match(answer, /kept\n/);
    assert.equal(answer.includes("granted"), seen);
  }
});

test("a command under way can be polled after a resume", async ({ client }) => {
  const first = client();
  const sandbox = await first.create();
  const { sessionId, output } =
    await sandbox.exec({ cmd: "echo before; read a; echo $a", yieldTimeMs: 0 });
  await until(sandbox, sessionId, /before/, output);
  const resumed = await resume(client(), await save(first, sandbox));
  assert.match(await resumed.writeStdin({ sessionId, chars: "after\n", yieldTimeMs: LONG }),
    /code 0\nOutput:\nafter\n$/);
  assert.equal(await first.resume(sandbox.state), sandbox);
});

test("a session that is reattached gets the new value of a secret", async ({ client }) => {
  const sent = [];
  const server = createServer((request, response) => {
    sent.push(request.headers["x-token"]);
    response.end();
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const host = `127.0.0.1:${server.address().port}`;
  const hosts = [`http://${host}`];
  const having = (value) => client({ secrets: [{ name: "TOKEN", value, hosts }] });
  const first = having("old-value");
  const sandbox = await first.create();
  const resumed = await resume(having("new-value"), await save(first, sandbox));
  await sh(resumed, `curl -sSf --noproxy '' -H "x-token: $TOKEN" http://${host}/`);
  assert.deepEqual([resumed.session.id, sent], [sandbox.session.id, ["new-value"]]);
  server.close();
});

test("a state cannot widen what the client grants", async ({ folder, client }) => {
  const path = put(`${folder}/private/key`, "the-key");
  const wide = client({ read: [path] });
  const sandbox = await wide.create();
  await sh(sandbox, `touch work; cat ${path}`);
  const json = await save(wide, sandbox);
  const state = JSON.parse(json);
  await assert.rejects(resume(client({ tenant: "other" }), json), /cannot load the snapshot/);

  const granting = (readOnly) => JSON.stringify(
    { ...state, manifest: { ...state.manifest, extraPathGrants: [{ path, readOnly }] } });
  await assert.rejects(resume(client(), granting(true)), /which this client does not/);
  await assert.rejects(resume(client({ read: [path] }), granting(false)), /add it to write/);
  await assert.rejects(load(client(), JSON.stringify({ ...state, key: "../x" })), /bad key/);

  const narrow =
    await resume(client(), JSON.stringify({ ...state, read: [path], workspace: folder }));
  await sh(narrow, `test -e work && ! cat ${path}`);
  assert.equal(await sandbox.running(), false);
  await narrow.stop();
  assert.equal(await sh(await resume(client({ read: [path] }), granting(true)), `cat ${path}`),
    "the-key");
});

test("a link in the place of a removed workspace is not used", async ({ folder, client }) => {
  const first = client({ snapshot: { type: "noop" } });
  const sandbox = await first.create();
  const [name] = readdirSync("tmp");
  const json = await save(first, sandbox);
  await sandbox.close();
  await assert.rejects(resume(first, json), { code: "snapshot_not_restorable" });
  put("elsewhere/workspace/file");
  symlinkSync(`${folder}/elsewhere`, `tmp/${name}`);
  await assert.rejects(resume(first, json), /not a folder of yours/);
  unlinkSync(`tmp/${name}`);
});

test("a closed sandbox comes back from its snapshot", async ({ client }) => {
  const remote = { type: "remote", store: new InMemoryRemoteSnapshotStore() };
  const entries = { passing: file({ content: "", ephemeral: true }) };
  for (const snapshot of [undefined, { type: "local", baseDir: "saved" }, remote]) {
    const [first, second] = [client({ snapshot }), client({ snapshot })];
    const sandbox = await first.create(new Manifest({ entries }));
    const live = await resume(second, await save(first, sandbox));
    await sh(live, "test -e passing; touch work");
    await live.stop();
    const json = await save(second, live);
    await live.close();
    await assertNothingLeft();
    assert.equal(await sh(await resume(second, json), "ls"), "work\n");
    await client({ snapshot }).delete(await load(second, json));
    await assertNothingLeft();
    await assert.rejects(resume(client({ snapshot }), json), { code: "snapshot_restore_error" });
  }
  assert.deepEqual(readdirSync("saved"), []);
});

test("a named workspace is resumed, and never deleted", async ({ client }) => {
  mkdirSync("project");
  const sandboxes = client({ workspace: "project" });
  const sandbox = await sandboxes.create();
  await sh(sandbox, "touch work");
  const json = await save(sandboxes, sandbox);
  await sandbox.close();
  const resumed = await resume(sandboxes, json);
  assert.equal(await sh(resumed, "ls"), "work\n");
  await sandboxes.delete(resumed.state);
  assert.ok(existsSync("project/work"));
  await assert.rejects(resume(client({ workspace: "project", discard: true }), json), /is gone/);
});
