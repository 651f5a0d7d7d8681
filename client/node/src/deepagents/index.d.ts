import { BaseSandbox } from "deepagents";
import type { ExecuteResponse, FileDownloadResponse, FileUploadResponse } from "deepagents";
import type { Client, Receipt, Session, SessionOptions } from "../index.js";

/** A session's options, and these. `timeout` is the sandbox's lifetime. */
export interface TooljailSandboxOptions extends SessionOptions {
  /** It stays open when the sandbox closes. Give this or `socket`, not both. */
  client?: Client;
  socket?: string;
  /** Gets every receipt, with its output. */
  onReceipt?: (receipt: Receipt) => void;
  /** Milliseconds for each command. Default: the policy's timeout. */
  commandTimeout?: number;
  /** Files to write first, by their paths in the jail. */
  initialFiles?: Record<string, string | Uint8Array>;
}

/** A deepagents backend whose commands and files are those of one tooljail session. */
export class TooljailSandbox extends BaseSandbox {
  private constructor();
  static create(options?: TooljailSandboxOptions): Promise<TooljailSandbox>;

  /** The session's. */
  readonly id: string;
  readonly session: Session;
  /** The last 1,000, without their output. The session's own is the last, once it is closed. */
  readonly receipts: readonly Receipt[];
  /** False once it has been closed. */
  readonly isRunning: boolean;

  /** Runs in the folder and with the exported variables that earlier commands left. */
  execute(command: string): Promise<ExecuteResponse>;
  uploadFiles(files: Array<[string, Uint8Array]>): Promise<FileUploadResponse[]>;
  downloadFiles(paths: string[]): Promise<FileDownloadResponse[]>;

  /** Ends all its processes and gives the session's receipt. It may be called again. */
  close(): Promise<Receipt>;
  [Symbol.asyncDispose](): Promise<void>;
}
