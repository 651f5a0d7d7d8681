/// <reference types="node" />

/** As a limit: the most that the caller's ceiling allows. */
export const MAX: -1;

/** Times are in milliseconds. An unknown option is a TypeError. */
export interface RunOptions {
  /** Without one, the call sees none of the caller's files and starts in a fresh HOME. */
  workspace?: string;
  cwd?: string;
  home?: string;
  policy?: string;
  tenant?: string;
  /** Default: a random UUID. */
  id?: string;
  labels?: Record<string, string>;
  env?: Record<string, string | undefined>;
  umask?: number;
  input?: string | Uint8Array;
  terminal?: { rows: number; columns: number };
  read?: readonly string[];
  write?: readonly string[];
  hide?: readonly string[];
  allowHosts?: readonly string[];
  timeout?: number;
  cpuTime?: number;
  grace?: number;
  memoryBytes?: number;
  memoryHighBytes?: number;
  outputBytes?: number;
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

export interface Output {
  /** If `truncated`: the first `headBytes` bytes that the tool wrote, then its last. */
  data: Buffer;
  /** `data` as UTF-8, with U+FFFD for what is not. */
  text: string;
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
}

export interface Enforced {
  landlockAbi: number | null;
  memory: string | null;
  tasks: string | null;
  cpu: string | null;
  identity: string | null;
}

/** A later supervisor may add more. */
export type Outcome =
  | "exited" | "signaled" | "timeout" | "cpu_time" | "memory" | "tasks" | "syscall" | "canceled"
  | "exec_failed" | "setup_failed" | "interrupted" | (string & {});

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
  warnings: string[];
  enforced: Enforced;
}

/** A piece of streamed output. A character split between two arrives in the later `text`. */
export interface Chunk {
  stream: "stdout" | "stderr";
  data: Buffer;
  text: string;
}

/** A streamed call. Leaving a `for await` over it early cancels it. */
export interface Call extends AsyncIterable<Chunk> {
  readonly id: string;
  /** The next piece of output, or null at the end. */
  read(): Promise<Chunk | null>;
  /** Waits for the end, and drops the output that has not been read. */
  wait(): Promise<Receipt>;
  /** Resolves when the tool's pipe has taken `data`: to false if the tool takes no more. */
  write(data: string | Uint8Array): Promise<boolean>;
  closeInput(): Promise<void>;
  resize(rows: number, columns: number): Promise<void>;
  sendSignal(signal: NodeJS.Signals | number): Promise<void>;
  /** Ends the call. Its receipt still arrives. */
  cancel(): Promise<void>;
}

export interface ClientOptions {
  /** Default: $TOOLJAIL_SOCKET, then /run/tooljail/socket. */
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
  /** Cancels one call, or all of a tenant's, and says how many that were. */
  cancel(which: { id: string } | { tenant: string }): Promise<number>;
  /** The logged receipt of a call that has ended. It has no output. */
  receipt(id: string): Promise<Receipt>;
  /** Calls any method of io.tooljail.Supervisor, with the wire's own names. */
  request(method: string, parameters?: object): Promise<Record<string, unknown>>;
  /** Closes the idle connections. Running calls go on. */
  close(): void;
}

/** These two use a shared client with the default options. */
export const run: Client["run"];
export const stream: Client["stream"];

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
/** The request was sent and no last reply came, so the call named `id` may have run. */
export class ConnectionLost extends TooljailError {
  readonly id: string | undefined;
}
