// Compiled by `npm run lint`, never run: the declarations accept real use and reject mistakes.
import { Client, ConnectionLost, MAX, Refused, run, type Receipt } from "tooljail";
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

// Every error class that exists is declared.
export const name: keyof typeof declared = "" as keyof typeof errors;
export const lost: ConnectionLost = new errors.ConnectionLost("id");
