// Reading and editing. The SDK's path policy gives its usual errors; the jail is what confines.
/** @import { ApplyPatchOperation, Editor } from "@openai/agents" */
/** @import * as sdk from "@openai/agents/sandbox" */
/** @import { Files } from "../index.js" */
import { Buffer } from "node:buffer";
import { posix } from "node:path";
import { applyDiff } from "@openai/agents-core";
import {
  SandboxApplyPatchDecodeError, SandboxApplyPatchFileNotFoundError, SandboxApplyPatchPathError,
  SandboxWorkspaceReadNotFoundError,
} from "@openai/agents/sandbox";
import { MAX_VIEW_IMAGE_BYTES, imageOutputFromBytes } from "@openai/agents-core/sandbox/internal";
import { NoSuchFile, NotAFolder } from "../errors.js";
import { WHOLE_FILE_BYTES } from "../files.js";

const EDITED_BYTES = 16 << 20;

/**
 * @param {string} path
 * @param {new (message: string, details: {path: string}) => Error} Missing
 * @returns {(error: unknown) => never}
 */
const ifMissing = (path, Missing = SandboxWorkspaceReadNotFoundError) => (error) => {
  throw error instanceof NoSuchFile ? new Missing(`${path} was not found`, { path }) : error;
};

/**
 * @param {Files} files
 * @param {string} path
 * @param {number} maxBytes
 */
async function readHead(files, path, maxBytes) {
  const pieces = [];
  let bytes = 0;
  for await (const piece of files.readStream(path)) {
    pieces.push(piece);
    if ((bytes += piece.length) >= maxBytes) break;
  }
  return Buffer.concat(pieces, Math.min(bytes, maxBytes));
}

/**
 * @param {Files} files
 * @param {string} path
 * @param {number} [maxBytes] the rest is left out
 */
export function readFile(files, path, maxBytes = Infinity) {
  const reading = maxBytes > WHOLE_FILE_BYTES ? files.read(path) : readHead(files, path, maxBytes);
  return reading.catch(ifMissing(path));
}

/**
 * @param {Files} files
 * @param {string} path
 */
export async function viewImage(files, path) {
  return imageOutputFromBytes(path, await readFile(files, path, MAX_VIEW_IMAGE_BYTES + 1));
}

/**
 * @param {Files} files
 * @param {sdk.ResolvedSandboxPath} folder
 * @returns {Promise<sdk.SandboxDirectoryEntry[]>}
 */
export async function listDir(files, { path, workspaceRelativePath }) {
  return (await files.list(path).catch(ifMissing(path))).map(({ name, kind }) => ({
    name,
    path: posix.join(workspaceRelativePath ?? path, name),
    type: kind === "folder" ? "dir" : kind === "file" ? "file" : "other",
  }));
}

/**
 * @param {Files} files
 * @param {string} path
 */
export function directoryExists(files, path) {
  return files.stat(path).then(({ kind }) => kind === "folder", (error) => {
    if (error instanceof NoSuchFile || error instanceof NotAFolder) return false;
    throw error;
  });
}

/** @implements {Editor} */
export class FileEditor {
  #files;
  #writable;
  /** @type {Promise<unknown>} parallel patches to one file must not undo each other */
  #turn = Promise.resolve();

  /**
   * @param {() => Files} files
   * @param {(path: string) => string} writable gives the jail's path, or throws
   */
  constructor(files, writable) {
    this.#files = files;
    this.#writable = writable;
  }

  /** @param {string} path */
  canAccessPathForEdit(path) {
    try {
      return Boolean(this.#writable(path));
    } catch {
      return false;
    }
  }

  /** @type {Editor["createFile"]} */
  createFile(operation) {
    return this.#edit(operation, (path) =>
      this.#add(path, applyDiff("", operation.diff, "create")));
  }

  /** @type {Editor["updateFile"]} */
  updateFile(operation) {
    return this.#edit(operation, async (path, files) => {
      const destination = operation.moveTo ? this.#writable(operation.moveTo) : path;
      const before = await files.readText(path, { maxBytes: EDITED_BYTES }).catch((error) => {
        if (!(error instanceof TypeError)) throw error;
        throw new SandboxApplyPatchDecodeError(`${path} is not UTF-8 text`, { path });
      });
      const after = applyDiff(before, operation.diff);
      if (destination === path) return files.write(path, after);
      await this.#add(destination, after, (await files.stat(path)).mode & 0o777);
      await files.remove(path);
    });
  }

  /** @type {Editor["deleteFile"]} */
  deleteFile(operation) {
    return this.#edit(operation, (path, files) => files.remove(path));
  }

  /**
   * @param {string} path
   * @param {string} text
   * @param {number} [mode]
   */
  async #add(path, text, mode) {
    if (await this.#files().exists(path)) {
      throw new SandboxApplyPatchPathError(`${path} already exists`, { path });
    }
    await this.#files().write(path, text, { mode });
  }

  /**
   * @param {ApplyPatchOperation} operation
   * @param {(path: string, files: Files) => Promise<void>} change
   */
  async #edit({ path }, change) {
    const done = this.#turn.then(() => change(this.#writable(path), this.#files()));
    this.#turn = done.catch(() => {});
    await done.catch(ifMissing(path, SandboxApplyPatchFileNotFoundError));
    return {};
  }
}
