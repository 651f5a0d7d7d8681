// The `toolchains` option. The command line finds them, so that both give the same result.
/** @import { Wire } from "./request.js" */
import { execFile } from "node:child_process";
import { access, constants, realpath } from "node:fs/promises";
import { isAbsolute, join, resolve } from "node:path";
import process from "node:process";
import { InvalidRequest, NotPermitted, Unavailable } from "./errors.js";
import { withoutSecrets } from "./secret.js";

const FIELDS = ["argv", "workspace", "workspaceAt", "home", "callerHome", "policy", "tenant",
  "read", "write", "hide", "cache", "env", "rootfs", "limits", "allowHosts", "allowRequests",
  "secrets"]; // a Secret's JSON lacks its value
const SYSTEM_FOLDERS = ["/bin", "/usr/bin", "/usr/local/bin"];
const HOME_FOLDERS = ["bin", ".local/bin"];
const OUTPUT_BYTES = 64 << 20;

/** @param {string} path */
export const real = (path) => realpath(path).catch(() => path);

/** @param {string} path */
export const canRun = (path) => access(path, constants.X_OK).then(() => true, () => false);

/**
 * @param {string} path
 * @param {string} folder
 */
export const isWithin = (path, folder) => `${path}/`.startsWith(join(folder, "/"));

/** @param {Wire} wire */
export function writableFolders({ workspace, home, write, callerHome }) {
  const named = [workspace, home, write].flat().filter((path) => path && typeof path === "string");
  return Promise.all(named.map((path) =>
    real(resolve(workspace ?? "/", path.replace(/^~(?=\/|$)/, () => callerHome ?? "~")))));
}

/**
 * The command runs outside any jail, and a tool may have left one in any project on PATH.
 * @param {Wire} wire
 */
async function findCommand(wire) {
  const { callerHome } = wire;
  const writable = await writableFolders(wire);
  const own = [...SYSTEM_FOLDERS, ...(callerHome ? HOME_FOLDERS : []).map((name) =>
    resolve(callerHome, name))];
  for (const folder of (process.env.PATH ?? "").split(":").filter(isAbsolute)) {
    const program = join(folder, "tooljail");
    if (!own.includes(resolve(folder)) || !await canRun(program)) continue;
    const places = [resolve(folder), await real(folder), await real(program)];
    if (!places.some((place) => writable.some((top) => isWithin(place, top)))) return program;
  }
  throw new Unavailable("toolchains needs the command `tooljail` on PATH, in /usr/bin, " +
    "/usr/local/bin, ~/.local/bin or ~/bin, where the call cannot write; or set " +
    "TOOLJAIL_COMMAND to its path");
}

export async function namedCommand() {
  const named = process.env.TOOLJAIL_COMMAND;
  if (!named) return undefined;
  if (isAbsolute(named) && await canRun(named)) return named;
  throw new Unavailable(
    `TOOLJAIL_COMMAND is not the absolute path of a program: ${JSON.stringify(named)}`);
}

/** @param {string} line */
function parseAttempt(line) {
  try {
    const attempt = JSON.parse(line);
    if (attempt?.constructor === Object) return attempt;
  } catch {
    // refused below
  }
  throw new Unavailable("`tooljail toolchains` did not print JSON objects");
}

/**
 * @param {Wire} wire
 * @param {string | undefined} socket
 * @returns {Promise<Wire[]>}
 */
async function findAttempts(wire, socket) {
  const program = await namedCommand() ?? await findCommand(wire);
  const words = ["toolchains", "--json", "--stdin", "--no-toolchains", "--workspace=/"];
  if (socket) words.push("--socket", socket);
  const options = { maxBuffer: OUTPUT_BYTES, env: withoutSecrets(process.env, wire.secrets) };
  /** @type {string} */
  const output = await new Promise((succeed, fail) => {
    const { stdin } = execFile(program, words, options, (error, out, err) => {
      if (!error) succeed(out);
      else fail(new Unavailable(`\`tooljail toolchains\` failed: ${err.trim() || error.message}`));
    });
    stdin?.on("error", () => {}); // its status says why it did not read
    stdin?.end(JSON.stringify(Object.fromEntries(FIELDS.map((name) => [name, wire[name]]))));
  });
  return output.trimEnd().split("\n").map(parseAttempt);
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
