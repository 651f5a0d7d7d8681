// Copies of the host's files. A source may lie where a jail can write, so each name is opened in
// a folder that is held open, and none may be a link.
/** @import { FileHandle } from "node:fs/promises" */
/** @import { SandboxPathGrant } from "@openai/agents/sandbox" */
/** @import { Files } from "../index.js" */
import { constants, open, readdir, readlink } from "node:fs/promises";
import { resolve } from "node:path";
import process from "node:process";
import { SandboxLocalDirReadError, SandboxLocalFileReadError } from "@openai/agents/sandbox";
import { isHostPathWithinRoot } from "@openai/agents-core/sandbox/internal";

const O_PATH = 0o10000000;
const DEPTH = 256;

/** @param {FileHandle} handle */
const pathOf = (handle) => `/proc/self/fd/${handle.fd}`;

/**
 * Holds a file without opening it, which for a FIFO or a device could have an effect.
 * @param {string} path
 * @param {(handle: FileHandle) => Promise<void>} use
 */
async function holding(path, use) {
  const handle = await open(path, O_PATH | constants.O_NOFOLLOW);
  try {
    await use(handle);
  } finally {
    await handle.close();
  }
}

/**
 * @param {Files} files
 * @param {FileHandle} handle
 * @param {string} path in the jail
 */
async function copy(files, handle, path, depth = 0) {
  const found = await handle.stat();
  if (found.isSymbolicLink()) throw new Error(`${await readlink(pathOf(handle))} is a link`);
  if (depth > DEPTH) throw new Error(`it has more than ${DEPTH} folders inside each other`);
  if (found.isFile()) {
    const reader = await open(pathOf(handle));
    await files.write(path, reader.createReadStream(), { mode: found.mode & 0o777 })
      .finally(() => reader.close());
  } else if (found.isDirectory()) {
    await files.makeFolder(path);
    for (const name of await readdir(pathOf(handle))) {
      await holding(`${pathOf(handle)}/${name}`,
        (child) => copy(files, child, `${path}/${name}`, depth + 1));
    }
  }
}

/**
 * @param {Files} files
 * @param {{type: "local_file" | "local_dir", src: string}} entry
 * @param {string} path in the jail
 * @param {SandboxPathGrant[]} grants
 */
export async function copyLocal(files, { type, src }, path, grants) {
  const source = resolve(src);
  const [Failure, kind] = type === "local_dir"
    ? [SandboxLocalDirReadError, "folder"] : [SandboxLocalFileReadError, "file"];
  try {
    const tops = [process.cwd(), ...grants.map((grant) => grant.path)];
    if (!tops.some((top) => isHostPathWithinRoot(top, source))) {
      throw new Error("it is outside the current folder and the manifest's extraPathGrants");
    }
    await holding(source, async (handle) => {
      const found = await handle.stat();
      if (await readlink(pathOf(handle)) !== source) throw new Error("a link leads to it");
      if (!(kind === "folder" ? found.isDirectory() : found.isFile())) {
        throw new Error(found.isSymbolicLink() ? "it is a link" : `it is not a ${kind}`);
      }
      await copy(files, handle, path);
    });
  } catch (error) {
    throw new Failure(`cannot copy ${source}: ${/** @type {Error} */ (error).message}`, { src });
  }
}
