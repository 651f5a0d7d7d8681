// The adapter's own folders on the host.
/** @import { Plan } from "./plan.js" */
import { execFile } from "node:child_process";
import { lstat, mkdir, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import process from "node:process";
import { promisify } from "node:util";
import { SandboxConfigurationError } from "@openai/agents/sandbox";
import { isHostPathWithinRoot } from "@openai/agents-core/sandbox/internal";

const run = promisify(execFile);

/** @param {string} path */
const bothNames = async (path) => [path, await realpath(path).catch(() => path)];

/**
 * A link on the way may lead into a folder, and another out again.
 * @param {string} path
 * @returns {Promise<string[]>}
 */
async function placesOnTheWay(path) {
  const above = dirname(path);
  return [...await bothNames(path), ...above === path ? [] : await placesOnTheWay(above)];
}

/**
 * The host trusts what it finds in such a folder, so the jail must not be able to write there.
 * @param {string} folder
 * @param {Plan} plan
 */
export async function assertOutOfReach(folder, { session: { workspace, home, write } }) {
  const places = await placesOnTheWay(folder);
  for (const path of [workspace, ...home ? [resolve(home)] : [], ...write]) {
    const tops = await bothNames(resolve(workspace, path.replace(/^~(?=\/|$)/, homedir)));
    if (tops.some((top) => places.some((place) => isHostPathWithinRoot(top, place)))) {
      throw new SandboxConfigurationError(`the jail could write in ${folder}, through ${path}: ` +
        "choose a workspaceBaseDir or a snapshot's baseDir outside it");
    }
  }
}

/**
 * The outer folder keeps other users out, whatever mode a tool gives to the workspace.
 * @param {string} temporary
 */
export async function makeTemporary(temporary) {
  await mkdir(temporary, { mode: 0o700 });
  await mkdir(`${temporary}/workspace`);
}

/**
 * Anyone can take the name of one that has been removed.
 * @param {string} temporary
 */
export async function hasTemporary(temporary) {
  const found = await lstat(temporary).catch((error) => {
    if (error.code !== "ENOENT") throw error;
  });
  if (found && (!found.isDirectory() || found.uid !== process.geteuid?.())) {
    throw new SandboxConfigurationError(`${temporary} is not a folder of yours`);
  }
  return Boolean(found);
}

/**
 * For when no jail has it. Unlike fs.rm, these manage any depth. They follow no link.
 * @param {string} temporary
 */
export async function removeTemporary(temporary) {
  if (!await hasTemporary(temporary)) return;
  await run("/bin/chmod", ["-Rf", "u+rwX", "--", temporary]).catch(() => {}); // rm says what stays
  await run("/bin/rm", ["-rf", "--one-file-system", "--", temporary]);
}
