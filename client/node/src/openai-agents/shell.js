// The backend of the SDK's `shellTool`.
/** @import { ShellAction, ShellResult } from "@openai/agents" */
/** @import { Jail } from "./jail.js" */
import { statusOf, withNotes } from "./commands.js";

/**
 * @param {Jail} jail
 * @param {ShellAction} action
 * @param {Record<string, string> | undefined} env
 * @returns {Promise<ShellResult>}
 */
export async function runAction(jail, { commands, timeoutMs, maxOutputLength }, env) {
  /** @type {ShellResult["output"]} */
  const output = [];
  for (const command of commands) {
    const receipt = await jail.session.sh(command, { env, timeout: timeoutMs || undefined });
    const [stdout, stderr] = [receipt.stdout, receipt.stderr].map(({ marked }) =>
      marked.slice(0, maxOutputLength));
    const late = receipt.outcome === "timeout";
    output.push({
      stdout,
      stderr: withNotes(stderr, jail.report(receipt)),
      outcome: late ? { type: "timeout" } : { type: "exit", exitCode: statusOf(receipt) },
    });
    if (late) break;
  }
  return { output, maxOutputLength };
}
