// Compiled by `npm run lint`, never run: the SDK's own types accept the client and its sandboxes.
import { Agent, run, shellTool } from "@openai/agents";
import { Manifest, SandboxAgent, urlForExposedPort } from "@openai/agents/sandbox";
import type { SandboxClient, SandboxSession } from "@openai/agents/sandbox";
import { Secret } from "tooljail";
import { TooljailSandboxClient } from "tooljail/openai-agents";

export async function use(agent: SandboxAgent): Promise<string> {
  const client = new TooljailSandboxClient({
    tenant: "t", memoryBytes: 1 << 30, secrets: [new Secret("TOKEN", "x", ["example.com"])],
    snapshot: { type: "local" }, onReceipt: (receipt) => receipt.usage.cpuUsec,
  });
  new TooljailSandboxClient() satisfies SandboxClient;
  await run(agent, "hello", { sandbox: { client, options: { allowHosts: ["example.com"] } } });

  await using session = await client.create(new Manifest());
  session satisfies SandboxSession;
  await run(agent, "hello", { sandbox: { session } });
  await session.session.stage?.commit();
  new Agent({ name: "older", tools: [shellTool({ shell: session.shell })] });
  const saved = await client.serializeSessionState(session.state);
  const sessionState = await client.deserializeSessionState(saved);
  await run(agent, "again", { sandbox: { client, sessionState } });
  // @ts-expect-error: no such option
  new TooljailSandboxClient({ image: "debian" });
  // @ts-expect-error: a run cannot choose the supervisor
  await client.create({ options: { socket: "/run/other" } });
  return urlForExposedPort(await session.resolveExposedPort(3000), "http");
}
