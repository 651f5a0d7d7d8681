// The `toolchains` option. The command line finds them, so that both give the same result.
/** @import { Wire } from "./request.js" */
import { execFile } from "node:child_process";
import { access, constants, realpath } from "node:fs/promises";
import { isAbsolute, join, resolve } from "node:path";
import process from "node:process";
import { InvalidRequest, NotPermitted, Unavailable } from "./errors.js";

const FIELDS = ["argv", "workspace", "workspaceAt", "home", "callerHome", "policy", "tenant",
  "read", "write", "hide", "cache", "env"];
const OUTPUT_BYTES = 64 << 20;

/** @param {string} path */
const real = (path) => realpath(path).catch(() => path);

/**
 * The command runs outside any jail, so it must not be one that a tool has left on PATH.
 * @param {Wire} wire
 */
async function findCommand({ workspace, home, write, callerHome }) {
  const named = [workspace, home, write].flat().filter((path) => path && typeof path === "string");
  const writable = await Promise.all(named.map((path) =>
    real(resolve(workspace ?? "/", path.replace(/^~(?=\/|$)/, () => callerHome ?? "~")))));
  for (const folder of (process.env.PATH ?? "").split(":").filter(isAbsolute)) {
    const places = [resolve(folder), await real(folder)];
    if (places.some((place) => writable.some((own) => `${place}/`.startsWith(`${own}/`)))) continue;
    const program = join(folder, "tooljail");
    if (await access(program, constants.X_OK).then(() => true, () => false)) return program;
  }
  throw new Unavailable("toolchains needs the command `tooljail`, which is not on PATH outside " +
    "the folders that the call can write");
}

/**
 * @param {Wire} wire
 * @param {string | undefined} socket
 * @returns {Promise<Wire[]>}
 */
async function findAttempts(wire, socket) {
  const program = await findCommand(wire);
  const words = ["toolchains", "--json", "--stdin", "--no-toolchains", "--workspace=/"];
  if (socket) words.push("--socket", socket);
  /** @type {string} */
  const output = await new Promise((succeed, fail) => {
    const { stdin } = execFile(program, words, { maxBuffer: OUTPUT_BYTES }, (error, out, err) => {
      if (!error) succeed(out);
      else fail(new Unavailable(`\`tooljail toolchains\` failed: ${err.trim() || error.message}`));
    });
    stdin?.on("error", () => {}); // its status says why it did not read
    stdin?.end(JSON.stringify(Object.fromEntries(FIELDS.map((name) => [name, wire[name]]))));
  });
  return output.trimEnd().split("\n").map((line) => JSON.parse(line));
}

/**
 * Sends the parameters, with the toolchains if they ask for them, and with fewer if it must.
 * @template T
 * @param {Wire} parameters
 * @param {string | undefined} socket
 * @param {(wire: Wire) => Promise<T>} send
 */
export async function withToolchains({ toolchains, ...wire }, socket, send) {
  const attempts = toolchains ? await findAttempts(wire, socket) : [{}];
  for (;;) {
    const { notice, ...fields } = attempts.shift() ?? {};
    try {
      const result = await send({ ...wire, ...fields });
      if (notice) process.emitWarning(notice, "ToolchainWarning");
      return result;
    } catch (error) {
      const fewerMayDo = error instanceof NotPermitted || error instanceof InvalidRequest;
      if (!fewerMayDo || attempts.length === 0) throw error;
    }
  }
}
