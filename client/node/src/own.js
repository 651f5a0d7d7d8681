// A user's own supervisor. The command line finds or starts it, and checks who listens there.
/** @import { Wire } from "./request.js" */
import { execFile } from "node:child_process";
import { existsSync, lstatSync } from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";
import process from "node:process";
import { URL, fileURLToPath } from "node:url";
import { Unavailable } from "./errors.js";
import { canRun, isWithin, namedCommand, real, writableFolders } from "./toolchains.js";

/** @param {string} path */
function stamp(path) {
  try {
    const { dev, ino, ctimeNs } = lstatSync(path, { bigint: true });
    return [process.geteuid?.(), dev, ino, ctimeNs].join();
  } catch {
    return undefined;
  }
}

/** Whoever could change this one could change the running library too. */
async function besideSource() {
  const here = fileURLToPath(new URL(".", import.meta.url));
  const program = join(here, "../../../build/bin/tooljail");
  const isCheckout = here.endsWith("/client/node/src/") &&
    existsSync(join(here, "../../../CMakeLists.txt"));
  return isCheckout && await canRun(program) ? program : undefined;
}

/** @param {string} folder */
const isProjectFolder = (folder) =>
  folder.split("/").includes("node_modules") || existsSync(join(folder, "../pyvenv.cfg"));

/**
 * The command runs outside any jail, so it must not be one that a tool may have left.
 * @param {Wire} wire
 */
async function onPath(wire) {
  const unsafe = await writableFolders(wire);
  const here = await real(".");
  if (!isWithin(await real(process.env.HOME ?? "/"), here)) unsafe.push(here);
  for (const entry of (process.env.PATH ?? "").split(":").filter(isAbsolute)) {
    const program = join(entry, "tooljail");
    if (!await canRun(program)) continue;
    const folders = [resolve(entry), await real(entry), dirname(await real(program))];
    if (!folders.some((folder) =>
      isProjectFolder(folder) || unsafe.some((top) => isWithin(folder, top)))) return program;
  }
  throw new Unavailable("there is no supervisor at /run/tooljail/socket, and no command " +
    "`tooljail` to start your own: put it on PATH, outside the workspace and the current folder, " +
    "or set TOOLJAIL_COMMAND to its path", true);
}

/** @param {string} output */
function parseSocket(output) {
  try {
    const { socket } = JSON.parse(output);
    if (typeof socket === "string") return socket;
  } catch {
    // refused below
  }
  throw new Unavailable("`tooljail supervisor start` did not name a socket");
}

/** @param {Wire} wire */
async function start(wire) {
  const program = await namedCommand() ?? await besideSource() ?? await onPath(wire);
  return parseSocket(await new Promise((succeed, fail) => {
    execFile(program, ["supervisor", "start", "--json"], (error, out, err) => {
      if (!error) succeed(out);
      else fail(new Unavailable(err.trim().replace(/^tooljail: /, "") || error.message));
    });
  }));
}

/** Remembers the socket that the command has named, for as long as it is the same file. */
export class Own {
  #path = "";
  /** @type {string | undefined} */
  #stamp;
  /** @type {Promise<string> | undefined} */
  #starting;

  /** @param {Wire} wire The request that is about to be sent. */
  async path(wire) {
    if (this.#stamp && this.#stamp === stamp(this.#path)) return this.#path;
    this.#starting ??= start(wire).finally(() => (this.#starting = undefined));
    this.#path = await this.#starting;
    this.#stamp = stamp(this.#path);
    return this.#path;
  }

  forget() {
    this.#stamp = undefined;
  }
}
