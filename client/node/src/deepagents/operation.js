// One use of a file tool. BaseSandbox builds these on `execute` and parses what that prints, so
// here the output stays bare, and what the jail has to say is collected beside it.
/** @import { FileOperationError } from "deepagents" */
/** @import { Receipt, Session } from "../index.js" */
import { BaseSandbox } from "deepagents";
import { notesFor } from "../adapter.js";
import { FileDenied, FileFailed, InvalidRequest, IsAFolder, NoSuchFile, NotAFolder, NotPermitted }
  from "../errors.js";
import { MAX } from "../request.js";

// deepagents moves long results and old messages to these folders, and a jail's root is read-only.
const OFFLOADED = /^\/(large_tool_results|conversation_history)(\/|$)/;

/** @type {[Function, FileOperationError][]} */
const FILE_ERRORS = [[NoSuchFile, "file_not_found"], [FileDenied, "permission_denied"],
  [IsAFolder, "is_directory"], [NotAFolder, "invalid_path"], [InvalidRequest, "invalid_path"],
  [FileFailed, "invalid_path"]];

/** @param {string} path */
export function inJail(path) {
  return OFFLOADED.test(path) ? `/tmp${path}` : path;
}

/**
 * The note for a command that was refused for what it asked. Other errors are the host's to handle.
 * @param {unknown} error
 */
export function refusalNote(error) {
  if (!(error instanceof InvalidRequest || error instanceof NotPermitted)) throw error;
  return `[tooljail] Not run: ${error.message}`;
}

export class Operation extends BaseSandbox {
  /** @type {string[]} for the model, if the operation fails */
  notes = [];
  /** @type {string[]} those of them that hold even if it succeeds */
  lasting = [];
  /** A command did not run to its end, so what was parsed means nothing. */
  broken = false;
  truncated = false;
  #session;
  #record;
  #timeout;

  /**
   * @param {Session} session
   * @param {(receipt: Receipt) => void} record
   * @param {number | undefined} timeout
   */
  constructor(session, record, timeout) {
    super();
    this.id = session.id;
    this.#session = session;
    this.#record = record;
    this.#timeout = timeout;
  }

  /**
   * Not through `sh`: what the model has exported, such as a PATH, must not reach these commands.
   * @param {string} command
   */
  async execute(command) {
    let receipt;
    try {
      receipt = await this.#session.run(["/bin/sh", "-c", command],
        { mergeOutput: true, outputBytes: MAX, timeout: this.#timeout });
    } catch (error) {
      this.notes.push(refusalNote(error));
      this.broken = true;
      return { output: "", exitCode: 126, truncated: false };
    }
    this.#record(receipt);
    this.notes.push(...notesFor(receipt));
    this.lasting.push(...notesFor({ ...receipt, hints: [] }));
    this.broken ||= receipt.outcome !== "exited";
    const { data, text, truncated, headBytes } = receipt.stdout;
    this.truncated ||= truncated;
    const head = data.subarray(0, headBytes ?? 0);
    const output = truncated ? head.toString("utf8", 0, head.lastIndexOf("\n") + 1) : text;
    return { output, exitCode: receipt.exitCode ?? 1, truncated };
  }

  /** @param {[string, Uint8Array][]} files */
  async uploadFiles(files) {
    const responses = [];
    for (const [path, content] of files) {
      const error = await this.#session.files.write(inJail(path), content)
        .then(() => null, (error) => this.#fileError(error));
      responses.push({ path, error });
    }
    return responses;
  }

  /** @param {string[]} paths */
  async downloadFiles(paths) {
    const responses = [];
    for (const path of paths) {
      responses.push(await this.#session.files.read(inJail(path)).then(
        (content) => ({ path, content, error: null }),
        (error) => ({ path, content: null, error: this.#fileError(error) })));
    }
    return responses;
  }

  /** @param {Error} error */
  #fileError(error) {
    const known = FILE_ERRORS.find(([kind]) => error instanceof kind);
    if (!known) throw error;
    this.notes.push(`[tooljail] ${error.message}`);
    return known[1];
  }
}
