/// <reference types="node" />
import type { Socket } from "node:net";

/** As a limit: the most that the caller's ceiling allows. */
export const MAX: -1;

/**
 * The jail's variable `name` holds a placeholder, which the proxy replaces by `value` in the headers
 * of requests to `hosts`. Those add to what the policy or the session has for that name.
 */
export interface SecretFields {
  name: string;
  value: string;
  hosts?: readonly string[];
}

/** The same, with a value that neither `inspect` nor `JSON.stringify` shows. */
export class Secret {
  constructor(name: string, value: string, hosts?: readonly string[]);
  readonly name: string;
  readonly hosts: readonly string[];
}

/** Times are in milliseconds. An unknown option is a TypeError. */
export interface RunOptions {
  /** Without one, the call sees none of the caller's files and starts in a fresh HOME. */
  workspace?: string;
  /** The absolute path at which the jail has the workspace. Default: the host's. */
  workspaceAt?: string;
  cwd?: string;
  home?: string;
  /** An unpacked image, which the jail gets in place of the host's system folders. */
  rootfs?: string;
  policy?: string;
  tenant?: string;
  /** Default: a random UUID. */
  id?: string;
  labels?: Record<string, string>;
  env?: Record<string, string | undefined>;
  umask?: number;
  input?: string | Uint8Array;
  terminal?: { rows: number; columns: number };
  /** Sends stderr into stdout's pipe, so that `stdout` has both in their true order. */
  mergeOutput?: boolean;
  read?: readonly string[];
  write?: readonly string[];
  hide?: readonly string[];
  /** Folders that are seen through a layer that is thrown away. */
  cache?: readonly string[];
  /** What is written in the workspace goes to the stage of this name, made on first use. */
  stage?: string;
  /** It goes to a stage that is thrown away. */
  discard?: boolean;
  /** Adds this process's programs, caches and settings, as the command line does, by running it. */
  toolchains?: boolean;
  allowHosts?: readonly string[];
  /** Each is "METHOD HOST[:PORT]/PATH", and grants its host, which then takes no other requests. */
  allowRequests?: readonly string[];
  secrets?: readonly (Secret | SecretFields)[];
  timeout?: number;
  cpuTime?: number;
  grace?: number;
  memoryBytes?: number;
  memoryHighBytes?: number;
  outputBytes?: number;
  diskBytes?: number;
  tasks?: number;
  cpuPercent?: number;
  cpuWeight?: number;
  /** Aborting cancels the call, and rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface StreamOptions extends RunOptions {
  /** Keeps the tool's input open for `Call.write`. */
  openInput?: boolean;
}

/** The limits bound all of a session, and `timeout` is its lifetime. `signal` is for opening it. */
export interface SessionOptions extends Omit<RunOptions, "input" | "terminal" | "mergeOutput"> {
  idleTimeout?: number;
}

/** For one command of a session. `env`, `cwd` and `umask` default to the session's. */
export type CommandOptions = Omit<RunOptions, "workspace" | "workspaceAt" | "home" | "policy"
  | "tenant" | "read" | "write" | "hide" | "cache" | "stage" | "discard" | "allowHosts"
  | "allowRequests" | "secrets" | "diskBytes" | "toolchains" | "rootfs">;
export type CommandStreamOptions = CommandOptions & Pick<StreamOptions, "openInput">;

/** Aborting gives up the request, and rejects with the signal's reason. */
export interface Abortable {
  signal?: AbortSignal;
}

/** What is removed goes first. A secret that the session has keeps its placeholder. */
export interface UpdateOptions
  extends Abortable, Pick<RunOptions, "allowHosts" | "allowRequests" | "secrets"> {
  removeHosts?: readonly string[];
  removeRequests?: readonly string[];
  /** By name. */
  removeSecrets?: readonly string[];
}

/** What a session may reach. */
export interface NetworkGrants {
  allowHosts: string[];
  allowRequests: string[];
  secrets: { name: string; hosts: string[] }[];
}

/** In place of argv in a session: a script, run as by `Session.sh`. */
export interface Script {
  script: string;
}

export interface Output {
  /** If `truncated`: the first `headBytes` bytes that the tool wrote, then its last. */
  data: Buffer;
  /** `data` as UTF-8, with U+FFFD for what is not. */
  text: string;
  /** `text` for showing to a model: where bytes were left out, a line says how many. */
  readonly marked: string;
  /** All that the tool wrote. */
  bytes: number | null;
  truncated: boolean;
  headBytes?: number | null;
}

/** null: not measured. */
export interface Usage {
  queueUsec: number;
  launchUsec: number | null;
  wallUsec: number | null;
  cpuUsec: number | null;
  userUsec: number | null;
  systemUsec: number | null;
  throttledUsec: number | null;
  memoryPeakBytes: number | null;
  /** Memory integrated over time. A receipt that an earlier release has logged lacks it. */
  memoryByteSeconds?: number | null;
  residentPeakBytes: number | null;
  pageCacheBytes: number | null;
  tasksPeak: number | null;
  readBytes: number | null;
  writtenBytes: number | null;
}

export interface Limits {
  memoryBytes?: number | null;
  memoryHighBytes?: number | null;
  tasks?: number | null;
  cpuPercent?: number | null;
  cpuWeight?: number | null;
  cpuTimeUsec?: number | null;
  timeoutUsec?: number | null;
  graceUsec?: number | null;
  outputBytes?: number | null;
  diskBytes?: number | null;
}

export interface Enforced {
  landlockAbi: number | null;
  memory: string | null;
  tasks: string | null;
  cpu: string | null;
  identity: string | null;
  disk?: string | null;
}

/** The paths that one call has changed, and in `pending` all that its stage then holds. */
export interface Staged {
  /** null for a stage that was thrown away. */
  name: string | null;
  added: number | null;
  modified: number | null;
  deleted: number | null;
  protected: number | null;
  pending: number | null;
}

/** A later supervisor may add more. */
export type Outcome =
  | "exited" | "signaled" | "timeout" | "cpu_time" | "memory" | "tasks" | "disk" | "syscall"
  | "canceled" | "exec_failed" | "setup_failed" | "interrupted" | "closed" | (string & {});

export interface Receipt {
  /** Whether the tool exited by itself with status 0. */
  ok: boolean;
  id: string;
  tenant: string;
  callerUid: number;
  policy: string;
  policyDigest: string;
  /** True if the policy came with the request. */
  ownPolicy?: boolean;
  labels: Record<string, string>;
  command: string;
  startedAt: string;
  outcome: Outcome;
  exitCode: number | null;
  signal: number | null;
  message: string;
  stdout: Output;
  stderr: Output;
  usage: Usage;
  limits: Limits;
  denials: { kind: string; target: string; count: number; family?: string; budget?: string }[];
  hosts: { target: string; connections: number; sentBytes: number; receivedBytes: number }[];
  /** If the jail has any. `uses` counts the requests that were sent with the value. */
  secrets?: { name: string; uses: number }[];
  warnings: string[];
  /** What the jail probably stood in the way of, and what helps. */
  hints?: string[];
  enforced: Enforced;
  /** For a session's commands, and in its own receipt. */
  session?: string;
  stage?: Staged | null;
}

/** A piece of streamed output. A character split between two arrives in the later `text`. */
export interface Chunk {
  stream: "stdout" | "stderr";
  data: Buffer;
  text: string;
  /** In an empty chunk that stands for a detached command's output that is no longer kept. */
  droppedBytes?: number;
}

/** What reaches a command by its id. */
export interface Controls {
  readonly id: string;
  /** Resolves when the tool's pipe has taken `data`: to false if the tool takes no more. */
  write(data: string | Uint8Array): Promise<boolean>;
  closeInput(): Promise<void>;
  resize(rows: number, columns: number): Promise<void>;
  sendSignal(signal: NodeJS.Signals | number): Promise<void>;
  /** Ends the call. Its receipt still arrives. */
  cancel(): Promise<void>;
}

/** A streamed call. Leaving a `for await` over it early cancels it, unless it is detached. */
export interface Call extends Controls, AsyncIterable<Chunk> {
  /** The next piece of output, or null at the end. */
  read(): Promise<Chunk | null>;
  /** Waits for the end, and drops the output that has not been read. */
  wait(): Promise<Receipt>;
}

/** A detached command of a session. It runs on whatever becomes of this object. */
export interface Process extends Controls {
  /** Its kept output and what follows. */
  stream(options?: Abortable): Promise<Call>;
  /** The stdout and stderr that are kept by now, as one. */
  output(): Promise<Output>;
  /** Its receipt, or null while it runs. */
  poll(): Promise<Receipt | null>;
  /** Waits for its end, also across a restart of the supervisor. */
  wait(options?: Abortable): Promise<Receipt>;
  /** Ends it and all that it started, and waits for that. */
  kill(): Promise<Receipt>;
}

export interface FileInfo {
  name: string;
  /** Comes if the name is not UTF-8. `name` is then only for showing. */
  nameBase64?: string;
  kind: "file" | "folder" | "link" | "other";
  bytes: number;
  mode: number;
  modifiedAt: string;
  /** A link's. */
  target?: string;
}

export interface ReadOptions extends Abortable {
  /** A larger file is FileFailed. Default: 256 MiB. */
  maxBytes?: number;
}

export interface WriteOptions extends Abortable {
  mode?: number;
  append?: boolean;
}

type Piece = string | Uint8Array;

/** Files as the jail sees them, and with its rights. A path may be relative to its `cwd`. */
export interface Files {
  read(path: string, options?: ReadOptions): Promise<Buffer>;
  /** The whole file as UTF-8. One that is not is a TypeError. */
  readText(path: string, options?: ReadOptions): Promise<string>;
  /** A file of any size, in pieces. It is whole if the loop ends without an error. */
  readStream(path: string, options?: Abortable): AsyncIterable<Buffer>;
  /** Writes text, bytes, a readable stream or other pieces, and makes the folders above. */
  write(path: string, content: Piece | Iterable<Piece> | AsyncIterable<Piece>,
    options?: WriteOptions): Promise<void>;
  /** With `follow: false`, of a link itself. */
  stat(path: string, options?: { follow?: boolean }): Promise<FileInfo>;
  exists(path: string): Promise<boolean>;
  /** A folder's entries, sorted by name. */
  list(path?: string): Promise<FileInfo[]>;
  /** Makes the folders above it too. One that is there already is no error. */
  makeFolder(path: string): Promise<void>;
  /** Removes a file, a link or an empty folder; with `recursive`, any folder. */
  remove(path: string, options?: { recursive?: boolean }): Promise<void>;
}

export interface StageInfo {
  name: string;
  tenant: string;
  callerUid: number;
  workspace: string;
  usedAt: string;
  /** Its size, if it has one. */
  diskBytes?: number | null;
  checkpoints: number;
  /** A call or a session has it. */
  inUse: boolean;
}

export interface StageOwner {
  /** Default: "default". */
  tenant?: string;
  /** Root may name another caller. */
  callerUid?: number;
}

export interface Change {
  path: string;
  /** Comes if the path is not UTF-8. `path` is then only for showing. */
  pathBase64?: string | null;
  /** The exact path. */
  readonly pathBytes: Buffer;
  change: "added" | "modified" | "deleted";
  protected: boolean;
  kind: FileInfo["kind"];
  bytes: number;
  mode: number;
  /** The host has changed the path too. */
  conflict: boolean;
}

export interface PatchOptions extends ReadOptions {
  /** Leaves control characters as they are. Without it, a file with some gets a binary patch. */
  raw?: boolean;
}

/** Paths are relative to the workspace, and stand for all below them. */
export interface CommitOptions extends Abortable {
  /** Protected paths to apply too. */
  allow?: readonly string[];
  /** Paths to apply though the host has changed them. */
  overwrite?: readonly string[];
}

/** `held` and `conflicts` name the first 1,000. With a conflict, nothing was applied. */
export interface CommitResult {
  /** Whether all was applied, so that the stage is now empty. */
  ok: boolean;
  applied: number;
  heldCount: number;
  held: Change[];
  conflictCount: number;
  conflicts: Change[];
}

/** Names a stage. The first call or session that is given that name makes it. */
export interface Stage {
  readonly name: string;
  /** How it differs from its workspace. */
  diff(options?: Abortable): Promise<Change[]>;
  /** The same for `git apply`. */
  patch(options?: PatchOptions): Promise<Buffer>;
  /** Applies it. Held paths and conflicts still resolve: see `CommitResult.ok`. */
  commit(options?: CommitOptions): Promise<CommitResult>;
  /** Removes it, with all that it holds. Busy while a session has it. */
  discard(options?: Abortable): Promise<void>;
  /** Gives a number for `rollback`. Ends a session's background processes. */
  checkpoint(options?: Abortable): Promise<number>;
  /** Drops what came after the checkpoint, or with 0 everything. Ends those processes too. */
  rollback(checkpoint: number, options?: Abortable): Promise<void>;
}

/** The calls that ended at or after `since` and before `until`. A string is RFC 3339. */
export interface Selection {
  since?: Date | string;
  until?: Date | string;
  tenant?: string;
  outcome?: string;
  /** A receipt must have all of these. */
  labels?: Record<string, string>;
}

export interface ReceiptSelection extends Selection {
  id?: string;
}

export interface UsageSelection extends Selection {
  /** Up to 4 keys of labels. A tenant gets a row for each combination of their values. */
  groupBy?: readonly string[];
}

/** What one caller's tenant has used. null: no call had it measured. */
export interface TenantUsage {
  callerUid: number;
  tenant: string;
  /** With `groupBy`: those of its labels that the row's calls had. */
  labels?: Record<string, string>;
  calls: number;
  outcomes: Record<string, number>;
  /** Refused calls and sessions, by error. */
  refusals: Record<string, number>;
  cpuUsec: number | null;
  wallUsec: number | null;
  queueUsec: number | null;
  memoryPeakBytes: number | null;
  memoryByteSeconds: number | null;
  readBytes: number | null;
  writtenBytes: number | null;
  sentBytes: number;
  receivedBytes: number;
}

export interface UsageReport {
  tenants: TenantUsage[];
  /** False if the log is damaged, or begins within the period, at `keptSince`. */
  complete: boolean;
  keptSince: string | null;
}

export interface SessionInfo {
  id: string;
  tenant: string;
  callerUid: number;
  policy: string;
  labels: Record<string, string>;
  state: "opening" | "idle" | "running" | "paused" | "closing";
  startedAt: string;
  /** Those under way. */
  commands: number;
  idleTimeoutUsec: number;
  limits: Limits;
  /** All of it so far. */
  usage: Usage;
  stage?: string | null;
}

/** One jail for many commands. */
export interface Session {
  readonly id: string;
  readonly files: Files;
  /** If it was opened with `stage`. */
  readonly stage: Stage | undefined;
  /** Its own, once `close` has given it. */
  readonly receipt: Receipt | undefined;
  /** Runs a command to its end. What it leaves in the background goes on. */
  run(argv: readonly string[] | Script, options?: CommandOptions): Promise<Receipt>;
  /** Runs a shell script, in the folder and with the variables that earlier ones left. */
  sh(script: string, options?: CommandOptions): Promise<Receipt>;
  stream(argv: readonly string[] | Script, options?: CommandStreamOptions): Promise<Call>;
  /** Starts a command that needs no connection, such as a server. */
  spawn(argv: readonly string[] | Script, options?: CommandStreamOptions): Promise<Process>;
  /** The detached command with this id. The supervisor is not asked until it is used. */
  attach(id: string): Process;
  /** A connected socket whose other end is that TCP port of the jail's loopback. */
  connect(port: number, options?: Abortable): Promise<Socket>;
  info(): Promise<SessionInfo>;
  /** Changes its hosts, request rules and secrets, all or none, and gives what holds now. */
  update(options?: UpdateOptions): Promise<NetworkGrants>;
  /** Freezes its processes. Until `resume`, new work is refused as Busy. */
  pause(): Promise<void>;
  resume(): Promise<void>;
  /** Ends all its processes, and gives its receipt, also if it has ended already. */
  close(): Promise<Receipt>;
  /** Closes a session that this object opened, but not a reattached one. */
  [Symbol.asyncDispose](): Promise<void>;
}

export interface ClientOptions {
  /** Default: $TOOLJAIL_SOCKET, then /run/tooljail/socket, then a supervisor of your own. */
  socket?: string;
  /** Milliseconds to wait for a supervisor that is not there, as in a restart. Default: 2000. */
  connectTimeout?: number;
}

/** Talks to one supervisor. Its idle connections do not keep the process alive. */
export class Client {
  constructor(options?: ClientOptions);
  /** Runs a call to its end. A tool that fails still resolves: see `Receipt.ok`. */
  run(argv: readonly string[], options?: RunOptions): Promise<Receipt>;
  /** Resolves once the tool runs, or has failed to start. */
  stream(argv: readonly string[], options?: StreamOptions): Promise<Call>;
  /** Opens a jail that lasts. */
  session(options?: SessionOptions): Promise<Session>;
  /** An open session, from any process of its caller. Disposing of this one leaves it open. */
  reattach(id: string): Promise<Session>;
  /** The open sessions. */
  sessions(which?: { tenant?: string }): Promise<SessionInfo[]>;
  /** The stage of this name. The supervisor is not asked until it is used. */
  stage(name: string, owner?: StageOwner): Stage;
  /** The stages of one tenant, or of all. */
  stages(which?: { tenant?: string }): Promise<StageInfo[]>;
  /** Cancels one call, or all of a tenant's, and says how many that were. */
  cancel(which: { id: string } | { tenant: string }): Promise<number>;
  /** The logged receipt of a call or session that has ended. It has no output. */
  receipt(id: string): Promise<Receipt>;
  /** The logged receipts, oldest first. */
  receipts(which?: ReceiptSelection): AsyncIterable<Receipt>;
  /** Those receipts added up, and the refusals. */
  usage(which?: UsageSelection): Promise<UsageReport>;
  /** Calls any method of io.tooljail.Supervisor, with the wire's own names. */
  request(method: string, parameters?: object): Promise<Record<string, unknown>>;
  /** Closes the idle connections. Running calls and sessions go on. */
  close(): void;
}

/** These use a shared client with the default options. */
export const run: Client["run"];
export const stream: Client["stream"];
export const session: Client["session"];
export const stage: Client["stage"];

export class TooljailError extends Error {
  /** Sending the same request again is safe, and may work. */
  readonly retry: boolean;
}
/** The request had no effect: nothing ran, and there is no receipt. */
export class Refused extends TooljailError {}
/** The request is malformed, or names something that does not exist. */
export class InvalidRequest extends Refused {}
/** The request is above the caller's ceiling. */
export class NotPermitted extends Refused {}
/** A queue or a quota is full. */
export class Busy extends Refused {}
/** No supervisor answers, or it takes no calls now. */
export class Unavailable extends Refused {}
/** A call with this id is running, or ran lately. */
export class DuplicateId extends Refused {}
export class NoSuchCall extends Refused {}
export class CursorExpired extends Refused {}
/** The session has ended, or never was. */
export class NoSuchSession extends Refused {}
/** The tenant has no stage of this name. */
export class NoSuchStage extends Refused {}
export class NoSuchFile extends Refused { readonly code: "ENOENT"; }
export class IsAFolder extends Refused { readonly code: "EISDIR"; }
export class NotAFolder extends Refused { readonly code: "ENOTDIR"; }
/** The jail may not do this to the file. */
export class FileDenied extends Refused { readonly code: "EACCES"; }
/** Any other cause, such as a FIFO, a folder that is not empty or a full disk. */
export class FileFailed extends Refused { readonly code: "EIO"; }
/** Nothing in the jail listens on this port. */
export class PortClosed extends Refused { readonly code: "ECONNREFUSED"; }
/** The request was sent and no last reply came, so the call named `id` may have run. */
export class ConnectionLost extends TooljailError {
  readonly id: string | undefined;
}
