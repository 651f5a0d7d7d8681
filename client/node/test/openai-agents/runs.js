// Whole runs of the SDK, with a scripted model.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { Agent, run, shellTool } from "@openai/agents";
import {
  Manifest, dir, file, filesystem, localDir, memory, shell, skills,
} from "@openai/agents/sandbox";
import { localDirLazySkillSource } from "@openai/agents/sandbox/local";
import { ScriptedModel, assistantMessage } from "@openai/agents/testing";
import { Secret } from "../../src/index.js";
import {
  LONG, assertNothingLeft, call, exec, play, put, scripted, sh, supervisor, test,
} from "./support.js";

test("a run with no options works, and leaves nothing", async ({ client }) => {
  const sandboxes = client();
  const answers = await play({ client: sandboxes }, [
    exec("pwd; cat task.md; echo kept >/tmp/note"),
    [{ type: "apply_patch_call", callId: "patch", status: "completed",
      operation: { type: "create_file", path: "a/new.txt", diff: "+made\n" } }],
    exec("cat a/new.txt /tmp/note; exit 3"),
    call("exec_command", { cmd: "true", workdir: "absent" }),
  ], { defaultManifest: new Manifest({ entries: { "task.md": file({ content: "fix it\n" }) } }) });
  assert.match(answers[0],
    /^Chunk ID: \w+\nWall time: .*\nProcess exited with code 0\nOutput:\n\/workspace\nfix it\n$/);
  assert.match(answers[1], /code 3\nOutput:\nmadekept\n$/);
  assert.match(answers[2], /code 125\nOutput:\n\[tooljail\] cwd: cannot enter \/workspace\/absent/);
  await assertNothingLeft();
  assert.deepEqual(sandboxes.sandboxes, []);
  assert.deepEqual(sandboxes.receipts.slice(-3).map(({ outcome }) => outcome),
    ["exited", "exited", "closed"]);
});

test("a file outside is out of reach until it is granted", async ({ folder, client }) => {
  const path = put(`${folder}/private/key`, "the-key");
  const steps = () => [exec(`echo ran; cat ${path}`)];
  const [denied] = await play({ client: client() }, steps());
  assert.match(denied, /code 1\n.*\nran\n/s);
  assert.doesNotMatch(denied, /the-key/);
  const [granted] = await play({ client: client(), options: { read: [path] } }, steps());
  assert.match(granted, /the-key/);
});

test("the model reads denials and hints, and a granted host answers", async ({ client }) => {
  const server = createServer((request, response) => response.end("served"));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const host = `127.0.0.1:${server.address().port}`;
  const steps = () => [exec(`curl -sSf --noproxy '' http://${host}/`)];
  const whole = [];
  const offline = client({ onReceipt: (receipt) => whole.push(receipt) });
  const [hinted] = await play({ client: offline }, [exec("touch /usr/new")]);
  assert.ok(hinted.endsWith(`\n[tooljail] Hint: ${whole[0].hints[0]}`), hinted);
  const [denied] = await play({ client: client({ allowHosts: ["other.invalid"] }) }, steps());
  assert.match(denied, new RegExp(`\\[tooljail\\] Denied by the jail: \\w+ ${host}`));
  assert.match((await play({ client: client({ allowHosts: [host] }) }, steps()))[0], /\nserved$/);
  server.close();
});

test("the session's options hold", async ({ client }) => {
  const sandboxes = client({ tenant: "blue", labels: { job: "7" }, env: { MODE: "fast" },
    secrets: [new Secret("TOKEN", "true-value", ["api.invalid"])], tasks: 77 });
  const [answer] = await play({ client: sandboxes }, [exec("echo $MODE $TOKEN")]);
  assert.match(answer, /\nfast \S+\n$/);
  assert.doesNotMatch(answer, /true-value/);
  const { tenant, labels, limits } = sandboxes.receipts.at(-1);
  assert.deepEqual([tenant, labels.job, limits.tasks], ["blue", "7", 77]);
});

test("bad options are refused by name", async ({ client }) => {
  assert.throws(() => client({ image: "debian" }), /unknown option image/);
  assert.throws(() => client({ stage: "try" }), /stage needs workspace/);
  assert.throws(() => client({ client: supervisor, socket: "/x" }), /not both/);
  assert.throws(() => client({ snapshot: { type: "tape" } }), { code: "unsupported_feature" });
  await assert.rejects(client().create({ options: { image: "x" } }), /unknown option image/);
  await assert.rejects(client({ policy: "absent" }).create(), /absent/);
});

test("a named workspace is written, protected and kept", async ({ client }) => {
  put("project/.envrc", "mine");
  const sandbox = { client: client({ workspace: "project" }) };
  await play(sandbox, [exec("echo theirs >.envrc; echo new >new")]);
  assert.deepEqual([".envrc", "new"].map((name) => readFileSync(`project/${name}`, "utf8")),
    ["mine", "new\n"]);
});

test("with a stage, changes wait for a commit", async ({ client }) => {
  mkdirSync("project");
  const defaultManifest = new Manifest({ entries: { given: file({ content: "" }) } });
  await play({ client: client({ workspace: "project", stage: "try" }) }, [exec("touch made")],
    { defaultManifest });
  assert.ok(!existsSync("project/made") && !existsSync("project/given"));
  assert.equal((await supervisor.stage("try").commit()).applied, 2);
  await supervisor.stage("try").discard();
});

test("a session that the program opened outlasts the run", async ({ open }) => {
  const session = await open();
  const defaultManifest = new Manifest({ entries: { "sub/late": file({ content: "added" }) } });
  const [answer] =
    await play({ session, cwd: "sub" }, [exec("pwd; cat late")], { defaultManifest });
  assert.match(answer, /\/workspace\/sub\nadded$/);
  assert.equal(await sh(session, "ls sub"), "late\n");
});

test("skills load, also lazily", async ({ client }) => {
  put("skills/lint/SKILL.md", "---\nname: lint\ndescription: Lints.\n---\nRun the linter.");
  const lazy = skills({ lazyFrom: localDirLazySkillSource({ src: "skills" }) });
  const answers = await play({ client: client() },
    [call("load_skill", { skill_name: "lint" }), exec("cat .agents/lint/SKILL.md")],
    { capabilities: [shell(), lazy] });
  assert.match(answers[1], /Run the linter/);
  const from = dir({ children: { lint: localDir({ src: "skills/lint" }) } });
  const agent = scripted([], { capabilities: [skills({ from })] });
  await run(agent, "go", { sandbox: { client: client() } });
  assert.match(agent.model.lastCall.request.systemInstructions, /lint: Lints/);
});

test("memory is written at the end of a run, and read by the next", async ({ client }) => {
  mkdirSync("project");
  const sandbox = { client: client({ workspace: "project" }) };
  const phaseOneModel = new ScriptedModel([[assistantMessage(
    JSON.stringify({ rollout_slug: "tabs", rollout_summary: "About tabs", raw_memory: "Tabs" }))]]);
  const phaseTwoModel = new ScriptedModel([
    exec("echo 'The user likes tabs' >memories/memory_summary.md"), [assistantMessage("ok")]]);
  const tools = [shell(), filesystem()];
  await play(sandbox, [],
    { capabilities: [...tools, memory({ generate: { phaseOneModel, phaseTwoModel } })] });
  const agent = scripted([], { capabilities: [...tools, memory({ generate: false })] });
  await run(agent, "go", { sandbox });
  assert.match(agent.model.lastCall.request.systemInstructions, /The user likes tabs/);
});

test("the older shell tool runs in the jail", async ({ open }) => {
  const sandbox = await open();
  const step = (callId, action) => [{ type: "shell_call", callId, status: "completed", action }];
  const model = new ScriptedModel([
    step("a", { commands: ["cd /tmp", "pwd; echo more; exit 2"], maxOutputLength: 5 }),
    step("b", { commands: [`sleep ${LONG}`, "echo never"], timeoutMs: 50 }),
    [assistantMessage("done")]]);
  await run(new Agent({ name: "old", model, tools: [shellTool({ shell: sandbox.shell })] }), "go");
  const [first, second] = model.lastCall.request.input
    .filter(({ type }) => type === "shell_call_output").map(({ output }) => output);
  assert.deepEqual(first[1],
    { stdout: "/tmp\n", stderr: "", outcome: { type: "exit", exitCode: 2 } });
  assert.deepEqual(second.map(({ outcome }) => outcome.type), ["timeout"]);
  assert.match(second[0].stderr, /\[tooljail\] Ended \(timeout\)/);
});
