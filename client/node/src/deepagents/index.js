// A sandbox backend for deepagents. index.d.ts describes it.
/** @import { Receipt, Session } from "../index.js" */
/** @import * as api from "./index.js" */
import { BaseSandbox } from "deepagents";
import { Ledger, notesFor } from "../adapter.js";
import { Client } from "../client.js";
import { MAX } from "../request.js";
import { Operation, inJail, refusalNote } from "./operation.js";

const NOTES_HELD = 32;
const CUT = "[tooljail] The result is too long, and its end is left out.";

/** @implements {api.TooljailSandbox} */
export class TooljailSandbox extends BaseSandbox {
  isRunning = true;
  #ledger;
  #timeout;
  #ownClient;
  /** @type {string[]} from file tools that succeeded, for the next command's output */
  #held = [];

  /**
   * @param {Session} session
   * @param {api.TooljailSandboxOptions} options
   * @param {Client | undefined} ownClient
   */
  constructor(session, { onReceipt, commandTimeout }, ownClient) {
    super();
    this.id = session.id;
    this.session = session;
    this.#ledger = new Ledger(onReceipt);
    this.#timeout = commandTimeout;
    this.#ownClient = ownClient;
  }

  /** @param {api.TooljailSandboxOptions} options */
  static async create({ client, socket, onReceipt, commandTimeout, initialFiles, ...rest } = {}) {
    if (client && socket != null) throw new TypeError("give client or socket, not both");
    if (onReceipt != null && typeof onReceipt !== "function") {
      throw new TypeError("onReceipt must be a function");
    }
    if (commandTimeout != null && commandTimeout !== MAX &&
        !(Number.isFinite(commandTimeout) && commandTimeout > 0)) {
      throw new TypeError("commandTimeout must be a number above 0");
    }
    const ownClient = client ? undefined : new Client({ socket });
    let sandbox;
    try {
      const session = await /** @type {Client} */ (client ?? ownClient).session(rest);
      sandbox = new TooljailSandbox(session, { onReceipt, commandTimeout }, ownClient);
      for (const [path, content] of Object.entries(initialFiles ?? {})) {
        await session.files.write(inJail(path), content);
      }
      return sandbox;
    } catch (error) {
      await sandbox?.close();
      ownClient?.close();
      throw error;
    }
  }

  get receipts() {
    return this.#ledger.receipts;
  }

  /** @param {string} command */
  async execute(command) {
    let receipt;
    try {
      receipt = await this.session.sh(command, { mergeOutput: true, timeout: this.#timeout });
    } catch (error) {
      return { output: refusalNote(error), exitCode: 126, truncated: false };
    }
    const { marked, truncated } = this.#ledger.record(receipt).stdout;
    const notes = [...this.#held.splice(0), ...notesFor(receipt)];
    return { output: withNotes(marked, notes), exitCode: statusOf(receipt), truncated };
  }

  /** @param {[string, Uint8Array][]} files */
  uploadFiles(files) {
    return this.#operation().uploadFiles(files);
  }

  /** @param {string[]} paths */
  downloadFiles(paths) {
    return this.#operation().downloadFiles(paths);
  }

  /** @type {BaseSandbox["ls"]} */
  ls(path) {
    return this.#perform(async (operation) => {
      const result = await operation.ls(inJail(path));
      return operation.truncated ? { error: `'${path}' has too many entries to list` } : result;
    });
  }

  /** @type {BaseSandbox["read"]} */
  read(path, ...page) {
    return this.#perform(async (operation) => {
      const result = await operation.read(inJail(path), ...page);
      return operation.truncated ? { ...result, content: `${result.content}${CUT}` } : result;
    });
  }

  /** @type {BaseSandbox["readRaw"]} */
  readRaw(path) {
    return this.#perform((operation) => operation.readRaw(path));
  }

  /** @type {BaseSandbox["grep"]} */
  grep(pattern, path = "/", ...more) {
    return this.#perform(async (operation) => {
      const result = await operation.grep(pattern, inJail(path), ...more);
      return operation.truncated ? { ...result, truncated: true } : result;
    });
  }

  /** @type {BaseSandbox["glob"]} */
  glob(pattern, path = ".") {
    return this.#perform((operation) => operation.glob(pattern, inJail(path)));
  }

  /** @type {BaseSandbox["write"]} */
  write(path, content) {
    return this.#perform((operation) => operation.write(path, content));
  }

  /** @type {BaseSandbox["edit"]} */
  edit(path, ...change) {
    return this.#perform((operation) => operation.edit(path, ...change));
  }

  /** @type {BaseSandbox["delete"]} */
  delete(path) {
    return this.#perform((operation) => operation.delete(inJail(path)));
  }

  async close() {
    const receipt = await this.session.close();
    this.#ownClient?.close();
    if (this.isRunning) {
      this.isRunning = false;
      this.#ledger.record(receipt);
    }
    return receipt;
  }

  async [Symbol.asyncDispose]() {
    await this.close();
  }

  #operation() {
    return new Operation(this.session, (receipt) => this.#ledger.record(receipt), this.#timeout);
  }

  /**
   * @template {{error?: string}} T
   * @param {(operation: Operation) => Promise<T>} action
   * @returns {Promise<T | {error: string}>}
   */
  async #perform(action) {
    const operation = this.#operation();
    const result = await action(operation);
    if (operation.broken) return { error: operation.notes.join("\n") };
    if (result.error) return { ...result, error: withNotes(result.error, operation.notes) };
    this.#held = [...this.#held, ...operation.lasting].slice(-NOTES_HELD);
    return result;
  }
}

/**
 * @param {string} text
 * @param {string[]} notes
 */
function withNotes(text, notes) {
  const newline = notes.length && text && !text.endsWith("\n") ? "\n" : "";
  return text + newline + notes.join("\n");
}

/**
 * As a shell and timeout(1) give it. A command that the jail ended never has 0.
 * @param {Receipt} receipt
 */
function statusOf({ outcome, exitCode, signal }) {
  if (outcome === "exited") return exitCode;
  if (outcome === "timeout") return 124;
  return signal ? 128 + signal : exitCode || 1;
}
