import type { Editor, Shell, ToolOutputImage } from "@openai/agents";
import type * as sdk from "@openai/agents/sandbox";
import type { Client, Receipt, Session, SessionOptions } from "../index.js";

/** Also for one run, as its `sandbox.options`. An unknown option is a TypeError. */
export type TooljailSandboxOptions = {
  [Name in keyof SessionOptions]: SessionOptions[Name];
} & {
  /** Where temporary workspaces and clones are made. Default: the system's temporary folder. */
  workspaceBaseDir?: string;
  /** The ports that `resolveExposedPort` may forward. Default: any. */
  exposedPorts?: readonly number[];
  /** Where the workspace is saved when its state is serialized. Default: nowhere. */
  snapshot?: sdk.SnapshotSpec;
  /** Default: the SDK's DEFAULT_SANDBOX_ARCHIVE_LIMITS. null lifts them. */
  archiveLimits?: sdk.SandboxArchiveLimits | null;
};

export type TooljailSandboxClientOptions = TooljailSandboxOptions & {
  client?: Client;
  /** In place of `client`. */
  socket?: string;
  onReceipt?: (receipt: Receipt) => void;
};

export interface TooljailSandboxState extends sdk.SandboxSessionState {
  /** Random. Whoever has it can resume this sandbox. */
  key: string;
  /** The commands that the model may still poll, with how much of their output it has had. */
  commands: Record<number, { id: string; terminal: boolean; seenBytes: number }>;
  nextCommand: number;
  /** Left out of archives, though a serialized manifest no longer names them. */
  ephemeralPaths: string[];
}

export interface TooljailSandboxSession extends sdk.SandboxSession<TooljailSandboxState> {
  /** tooljail's own session, for `stage`, `update` and `files`. */
  readonly session: Session;
  /** The last 1,000, without their output. */
  readonly receipts: Receipt[];
  /** For the SDK's `shellTool({ shell })`. */
  readonly shell: Shell;
  running(): Promise<boolean>;
  /** Opens a new jail on the workspace, if the last one has ended. */
  start(): Promise<void>;
  /** Ends the jail and its forwarded ports, and keeps the workspace. */
  stop(): Promise<void>;
  /** Stops, and removes a temporary workspace. */
  close(): Promise<void>;
  /** The same as `close`. */
  delete(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
  exec(args: sdk.ExecCommandArgs): Promise<sdk.SandboxExecResult>;
  execCommand(args: sdk.ExecCommandArgs): Promise<string>;
  writeStdin(args: sdk.WriteStdinArgs): Promise<string>;
  createEditor(runAs?: string): Editor;
  viewImage(args: sdk.ViewImageArgs): Promise<ToolOutputImage>;
  readFile(args: sdk.ReadFileArgs): Promise<Uint8Array>;
  listDir(args: sdk.ListDirectoryArgs): Promise<sdk.SandboxDirectoryEntry[]>;
  pathExists(path: string, runAs?: string): Promise<boolean>;
  directoryExists(path: string, runAs?: string): Promise<boolean>;
  materializeEntry(args: sdk.MaterializeEntryArgs): Promise<void>;
  applyManifest(manifest: sdk.Manifest, runAs?: string): Promise<void>;
  /** The workspace as a tar archive. */
  persistWorkspace(): Promise<Uint8Array>;
  /** Replaces all that the workspace holds. One that you named must be staged or empty. */
  hydrateWorkspace(data: sdk.WorkspaceArchiveData,
    options?: sdk.WorkspaceArchiveOptions): Promise<void>;
  setArchiveLimits(limits?: sdk.SandboxArchiveLimits | null): void;
  /** A port of the host's loopback that leads to this one of the jail's. */
  resolveExposedPort(port: number): Promise<sdk.ExposedPortEndpoint>;
}

/** A sandbox client of the OpenAI Agents SDK. Each sandbox is one tooljail session. */
export class TooljailSandboxClient
  implements sdk.SandboxClient<TooljailSandboxOptions, TooljailSandboxState> {
  constructor(options?: TooljailSandboxClientOptions);
  readonly backendId: string;
  /** The last 1,000 of all its sandboxes, without their output. */
  readonly receipts: Receipt[];
  /** Those that are not closed, the ones that a run has made among them. */
  readonly sandboxes: TooljailSandboxSession[];
  create(args?: sdk.SandboxClientCreateArgs<TooljailSandboxOptions> | sdk.Manifest,
    options?: TooljailSandboxOptions): Promise<TooljailSandboxSession>;
  /** Reattaches a live session, or opens one on the workspace, or else on the snapshot. */
  resume(state: TooljailSandboxState,
    options?: sdk.SandboxClientResumeOptions<TooljailSandboxOptions>,
  ): Promise<TooljailSandboxSession>;
  /** Removes the session, the temporary workspace and the snapshot, from any process. */
  delete(state: TooljailSandboxState): Promise<void>;
  serializeSessionState(state: TooljailSandboxState): Promise<Record<string, unknown>>;
  deserializeSessionState(state: Record<string, unknown>): Promise<TooljailSandboxState>;
  canPersistOwnedSessionState(state: TooljailSandboxState): boolean;
  canReusePreservedOwnedSession(state: TooljailSandboxState,
    options?: sdk.SandboxPreservedSessionReuseOptions<TooljailSandboxOptions>): Promise<boolean>;
  resolveTrustedManifestForResume(manifest: sdk.Manifest): sdk.Manifest;
}
