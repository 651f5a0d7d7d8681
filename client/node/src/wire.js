// Varlink framing and the pool of idle connections.
//
// The supervisor acts on a message's last byte, so a request is sent again only if that was not
// read: writing failed, or the kernel reports a reset, which on a Unix socket means that the other
// end was closed with bytes unread. Any other closed connection is ConnectionLost.
/** @typedef {{more?: boolean, upgrade?: boolean, signal?: AbortSignal}} Flags */
/** @typedef {{parameters: Wire, continues: boolean}} Reply */
/** @import { Wire } from "./request.js" */
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { statSync } from "node:fs";
import { Socket } from "node:net";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { unwatchAbort, watchAbort } from "./abort.js";
import * as errors from "./errors.js";
import { Own } from "./own.js";
import { withValues } from "./secret.js";

const DEFAULT_SOCKET = "/run/tooljail/socket";
const INTERFACE = "io.tooljail.Supervisor";
const IDLE_CONNECTIONS = 16;
const MESSAGE_BYTES = 64 << 20;
const RECONNECT_MS = 20;
const OWN_STARTS = 8; // for one request
const PASSING = ["ENOENT", "ECONNREFUSED", "ECONNRESET", "EAGAIN"];
const EVENTS = ["readable", "end", "close", "error"];
const NOTHING = Buffer.alloc(0);

const REFUSALS = new Map(Object.entries(errors).map(([name, kind]) =>
  [`${INTERFACE}.${name}`, /** @type {typeof errors.Refused} */ (kind)]));

/**
 * @param {string} name
 * @param {Wire} parameters
 */
function refusal(name, parameters) {
  const Kind = REFUSALS.get(name) ?? errors.Refused;
  return new Kind(parameters.message ?? `${name}: ${JSON.stringify(parameters)}`, parameters.retry);
}

/** Carries one request at a time, and goes back to its pool with the last reply. */
export class Connection {
  #socket = new Socket();
  #pool;
  /** @type {Buffer} */
  #rest = NOTHING;
  #wake = () => {};
  #listener = () => this.#wake();
  #reused = false;
  #upgraded = false;
  isOwn = false; // it leads to the user's own supervisor
  #abort = () => this.close();
  /** @type {AbortSignal | undefined} */
  #signal;
  /** @type {string | undefined} */
  #id;

  /**
   * @param {Pool} pool
   * @param {string} key
   */
  constructor(pool, key) {
    this.#pool = pool;
    this.key = key;
    // Reading only on demand makes a slow reader hold the tool back. An error also closes.
    for (const event of EVENTS) this.#socket.on(event, this.#listener);
  }

  /** @param {string} path */
  async open(path) {
    try {
      await once(this.#socket.connect({ path }), "connect");
    } catch (error) {
      const { code = "" } = /** @type {NodeJS.ErrnoException} */ (error);
      const message = `cannot connect to the supervisor at ${path}: ${code}`;
      if (code === "EACCES") throw new errors.NotPermitted(message);
      throw new errors.Unavailable(message, PASSING.includes(code));
    }
  }

  /**
   * Resolves to false only if the message has certainly not arrived whole.
   * @param {Buffer} message
   * @param {string | undefined} id
   * @param {Flags} flags
   */
  async send(message, id, { upgrade = false, signal }) {
    if (signal?.aborted || !this.#socket.writable) {
      this.close();
      return false;
    }
    this.#id = id;
    this.#signal = signal;
    this.#upgraded = upgrade;
    if (signal) watchAbort(signal, this.#abort);
    this.#socket.ref();
    const error = await this.#write(message);
    if (error) this.close();
    return error?.syscall !== "write";
  }

  /**
   * The next reply. Throws a refusal, ConnectionLost, or the reason of an abort.
   * @returns {Promise<Reply>}
   */
  async receive() {
    try {
      const { parameters = {}, continues = false, error } = JSON.parse(await this.#readMessage());
      // Not reused: the supervisor closes a connection after some refusals.
      if (error) throw refusal(error, parameters);
      if (!continues && !this.#upgraded) {
        this.#unwatch();
        this.#reused = true;
        this.#socket.unref();
        this.#pool.keep(this);
      }
      return { parameters, continues };
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Whether an idle connection or supervisor closed just as a request was written to it. */
  get wasUnread() {
    const error = /** @type {NodeJS.ErrnoException | null} */ (this.#socket.errored);
    return (this.#reused || this.isOwn) && error?.code === "ECONNRESET";
  }

  /**
   * After an upgrade: the next bytes, at least one.
   * @param {number} most
   */
  async receiveBytes(most) {
    await this.#fill();
    const bytes = this.#rest.subarray(0, most);
    this.#rest = this.#rest.subarray(most);
    return bytes;
  }

  /**
   * After an upgrade.
   * @param {Uint8Array} bytes
   */
  async sendBytes(bytes) {
    if (!(await this.#write(bytes))) return;
    await this.receive(); // throws the supervisor's reason, if it left one
    throw new errors.ConnectionLost(undefined);
  }

  /** After an upgrade: the socket, with what came after the reply still to be read from it. */
  async detach() {
    this.#unwatch();
    if (this.#rest.length > 0) this.#socket.unshift(this.#rest);
    this.#socket.off("readable", this.#listener);
    // A stream notices in the next tick that it has lost its reader.
    await new Promise((resolve) => process.nextTick(resolve));
    for (const event of EVENTS) this.#socket.off(event, this.#listener);
    return this.#socket;
  }

  /** Cancels the call, if there is one. */
  close() {
    this.#unwatch();
    this.#socket.destroy();
  }

  #unwatch() {
    if (this.#signal) unwatchAbort(this.#signal, this.#abort);
  }

  /**
   * @param {Uint8Array} bytes
   * @returns {Promise<NodeJS.ErrnoException | null | undefined>}
   */
  #write(bytes) {
    return new Promise((resolve) => this.#socket.write(bytes, resolve));
  }

  async #readMessage() {
    const pieces = [];
    for (;;) {
      await this.#fill();
      const end = this.#rest.indexOf(0);
      pieces.push(end < 0 ? this.#rest : this.#rest.subarray(0, end));
      this.#rest = end < 0 ? NOTHING : this.#rest.subarray(end + 1);
      if (end >= 0) return Buffer.concat(pieces).toString();
    }
  }

  /** Waits until #rest has something. */
  async #fill() {
    for (;;) {
      this.#signal?.throwIfAborted();
      if (this.#rest.length === 0) this.#rest = this.#socket.read() ?? NOTHING;
      if (this.#rest.length > 0) return;
      if (!this.#socket.readable) throw new errors.ConnectionLost(this.#id);
      await new Promise((resolve) => (this.#wake = () => resolve(null)));
    }
  }
}

export class Pool {
  /** @type {Connection[]} */
  #idle = [];
  #path;
  #connectTimeout;
  #own = new Own();
  #hasSeenService = false;

  /**
   * @param {string | undefined} path
   * @param {number} connectTimeout
   */
  constructor(path, connectTimeout) {
    this.#path = path;
    this.#connectTimeout = connectTimeout;
  }

  /**
   * @param {string} method
   * @param {Wire} parameters
   * @param {AbortSignal} [signal]
   */
  async request(method, parameters, signal) {
    return (await this.start(method, parameters, { signal })).reply.parameters;
  }

  /**
   * Each of a row of replies. The row is whole if the loop ends without an error.
   * @param {string} method
   * @param {Wire} parameters
   * @param {AbortSignal} [signal]
   */
  async *replies(method, parameters, signal) {
    const flags = { more: true, signal };
    const { connection, reply: first } = await this.start(method, parameters, flags);
    let reply = first;
    try {
      yield reply.parameters;
      while (reply.continues) yield (reply = await connection.receive()).parameters;
    } finally {
      if (reply.continues) connection.close();
    }
  }

  /**
   * Sends a request, and gives its connection and first reply.
   * @param {string} method
   * @param {Wire} parameters
   * @param {Flags} flags
   */
  async start(method, parameters, flags) {
    const { more, upgrade } = flags;
    const text = JSON.stringify(
      { method: `${INTERFACE}.${method}`, parameters: withValues(parameters), more, upgrade });
    const message = Buffer.from(`${text}\0`);
    if (message.length > MESSAGE_BYTES) {
      throw new errors.InvalidRequest("the request is larger than 64 MiB");
    }
    for (;;) {
      const connection = await this.#send(message, parameters, flags);
      try {
        return { connection, reply: await connection.receive() };
      } catch (error) {
        if (!(error instanceof errors.ConnectionLost && connection.wasUnread)) throw error;
        this.#own.forget();
      }
    }
  }

  /** @param {Connection} connection */
  keep(connection) {
    if (this.#idle.length < IDLE_CONNECTIONS) this.#idle.push(connection);
    else connection.close();
  }

  close() {
    for (const connection of this.#idle.splice(0)) connection.close();
  }

  /**
   * @param {Buffer} message
   * @param {Wire} wire
   * @param {Flags} flags
   */
  async #send(message, wire, flags) {
    const deadline = performance.now() + this.#connectTimeout;
    for (;;) {
      try {
        return await this.#trySend(message, wire, flags);
      } catch (error) {
        flags.signal?.throwIfAborted();
        const passing = error instanceof errors.Unavailable && error.retry;
        if (!passing || performance.now() >= deadline) throw error;
        await sleep(RECONNECT_MS);
      }
    }
  }

  /**
   * @param {Buffer} message
   * @param {Wire} wire
   * @param {Flags} flags
   */
  async #trySend(message, wire, flags) {
    flags.signal?.throwIfAborted();
    const path = this.#givenPath();
    // A connection keeps the identity that it was opened with, whatever the process becomes.
    const key = [path, process.geteuid?.(), process.getegid?.(), process.getgroups?.()].join("\0");
    for (let idle; (idle = this.#idle.pop()); ) {
      if (idle.key !== key) idle.close();
      else if (await idle.send(message, wire.id, flags)) return idle;
    }
    for (let tries = path ? 1 : OWN_STARTS; tries > 0; tries--) {
      const connection = new Connection(this, key);
      connection.isOwn = !path;
      const place = path ?? await this.#own.path(wire);
      try {
        await connection.open(place);
        if (await connection.send(message, wire.id, flags)) return connection;
      } catch (error) {
        if (path || !(error instanceof errors.Unavailable && error.retry)) throw error;
      }
      flags.signal?.throwIfAborted();
      this.#own.forget(); // it was leaving
    }
    throw new errors.Unavailable(
      "the supervisor closed the connection before the request was sent", true);
  }

  /** None for the user's own supervisor, which never stands in for a service that restarts. */
  #givenPath() {
    const named = this.#path || process.env.TOOLJAIL_SOCKET;
    if (named) return named;
    if (!this.#hasSeenService && process.geteuid?.()) {
      try {
        statSync(DEFAULT_SOCKET);
      } catch (error) {
        if (/** @type {NodeJS.ErrnoException} */ (error).code === "ENOENT") return undefined;
      }
      this.#hasSeenService = true;
    }
    return DEFAULT_SOCKET;
  }
}
