// Compiled by `npm run lint`, never run: the declarations accept real use and reject mistakes.
import { createReadStream, createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { Client, ConnectionLost, MAX, NoSuchFile, Refused, Secret, run } from "tooljail";
import type { Receipt } from "tooljail";
import type * as declared from "tooljail";
import * as errors from "../src/errors.js";

export async function use(signal: AbortSignal): Promise<string> {
  const client = new Client({ socket: "/run/tooljail/socket" });
  try {
    const receipt: Receipt = await run(["true"], { timeout: MAX, signal, env: process.env });
    const call = await client.stream(["cat"], { openInput: true });
    await call.write(receipt.stdout.data);
    for await (const chunk of call) process[chunk.stream].write(chunk.text);
    // @ts-expect-error: only stream() can keep the input open
    await run(["cat"], { openInput: true });
    // @ts-expect-error: what was not measured is null
    receipt.usage.cpuUsec.toFixed();
    return (await call.wait()).outcome;
  } catch (error) {
    if (error instanceof ConnectionLost) return error.id ?? "";
    if (error instanceof Refused && error.retry) return error.message;
    throw error;
  }
}

export async function useSession(client: Client): Promise<string> {
  await using session = await client.session({ workspaceAt: "/workspace", idleTimeout: 60_000 });
  const server = await session.spawn({ script: "npm run dev" }, { mergeOutput: true });
  (await session.connect(3000)).end("GET / HTTP/1.0\r\n\r\n");
  await session.files.write("in.tar", createReadStream("in.tar"), { mode: 0o600 });
  await pipeline(session.files.readStream("out.tar"), createWriteStream("out.tar"));
  await session.files.readText("absent").catch((error) => {
    if (error instanceof NoSuchFile) error.code satisfies "ENOENT";
  });
  // @ts-expect-error: a session's paths are fixed when it opens
  await session.run(["true"], { write: ["/srv"] });
  // @ts-expect-error: a string is a script only for sh()
  await session.run("true");
  // @ts-expect-error: a session has no input
  await client.session({ input: "" });
  await (await client.reattach(session.id)).attach(server.id).kill();
  return (await session.sh("ls")).stdout.marked + (await server.output()).marked;
}

export async function useStage(client: Client): Promise<Buffer[]> {
  await using session = await client.session({ stage: "a", cache: ["/c"], diskBytes: 1 << 30 });
  const stage = session.stage ?? client.stage("a", { tenant: "acme" });
  await stage.rollback(await stage.checkpoint());
  // @ts-expect-error: the disk limit holds for a whole session
  await session.run(["true"], { diskBytes: 1 << 20 });
  // @ts-expect-error: a list, not one path
  await stage.commit({ allow: ".vscode" });
  const { held } = await stage.commit({ overwrite: ["."] });
  return [await stage.patch(), ...held.map((change) => change.pathBytes)];
}

export async function useSecrets(client: Client, value: string): Promise<number> {
  const secrets = [new Secret("A", value, ["a.example"]), { name: "B", value }];
  await using session = await client.session({ secrets, allowRequests: ["GET a.example/*"] });
  const { allowHosts } = await session.update({ secrets, removeHosts: ["b.example"] });
  // @ts-expect-error: secrets hold for a whole session
  await session.run(["true"], { secrets });
  // @ts-expect-error: a secret needs its value
  await session.update({ secrets: [{ name: "A" }] });
  return (await session.run(["true"])).secrets?.[0]?.uses ?? allowHosts.length;
}

// Every error class that exists is declared.
export const name: keyof typeof declared = "" as keyof typeof errors;
export const lost: ConnectionLost = new errors.ConnectionLost("id");
