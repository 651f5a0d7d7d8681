// Varlink framing and the pool of idle connections.
//
// A request is sent again only if writing it failed: the supervisor acts on a message's last byte,
// so it cannot have acted. Once a request is written, a closed connection is ConnectionLost.
/** @import { Wire } from "./request.js" */
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { Socket } from "node:net";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { unwatchAbort, watchAbort } from "./abort.js";
import * as errors from "./errors.js";

const DEFAULT_SOCKET = "/run/tooljail/socket";
const INTERFACE = "io.tooljail.Supervisor";
const IDLE_CONNECTIONS = 16;
const MESSAGE_BYTES = 64 << 20;
const RECONNECT_MS = 20;
const PASSING = ["ENOENT", "ECONNREFUSED", "ECONNRESET", "EAGAIN"];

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
  #rest = Buffer.alloc(0);
  #wake = () => {};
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
    for (const event of ["readable", "end", "close", "error"]) {
      this.#socket.on(event, () => this.#wake());
    }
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
   * @param {AbortSignal | undefined} signal
   */
  async send(message, id, signal) {
    if (signal?.aborted || !this.#socket.writable) {
      this.close();
      return false;
    }
    this.#id = id;
    this.#signal = signal;
    if (signal) watchAbort(signal, this.#abort);
    /** @type {NodeJS.ErrnoException | null | undefined} */
    const error = await new Promise((resolve) => this.#socket.ref().write(message, resolve));
    if (error) this.close();
    return error?.syscall !== "write";
  }

  /**
   * The next reply. Throws a refusal, ConnectionLost, or the reason of an abort.
   * @returns {Promise<{parameters: Wire, continues: boolean}>}
   */
  async receive() {
    try {
      const { parameters = {}, continues = false, error } = JSON.parse(await this.#readMessage());
      // Not reused: the supervisor closes a connection after some refusals.
      if (error) throw refusal(error, parameters);
      if (!continues) {
        if (this.#signal) unwatchAbort(this.#signal, this.#abort);
        this.#socket.unref();
        this.#pool.keep(this);
      }
      return { parameters, continues };
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Cancels the call, if there is one. */
  close() {
    if (this.#signal) unwatchAbort(this.#signal, this.#abort);
    this.#socket.destroy();
  }

  async #readMessage() {
    const pieces = [];
    for (;;) {
      this.#signal?.throwIfAborted();
      const end = this.#rest.indexOf(0);
      pieces.push(end < 0 ? this.#rest : this.#rest.subarray(0, end));
      if (end >= 0) {
        this.#rest = this.#rest.subarray(end + 1);
        return Buffer.concat(pieces).toString();
      }
      this.#rest = this.#socket.read() ?? Buffer.alloc(0);
      if (this.#rest.length > 0) continue;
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

  /**
   * @param {string | undefined} path
   * @param {number} connectTimeout
   */
  constructor(path, connectTimeout) {
    this.#path = path;
    this.#connectTimeout = connectTimeout;
  }

  /**
   * Sends a request, and returns the connection that its replies will come on.
   * @param {string} method
   * @param {Wire} parameters
   * @param {{more?: boolean, signal?: AbortSignal}} options
   */
  async send(method, parameters, { more, signal } = {}) {
    const text = JSON.stringify({ method: `${INTERFACE}.${method}`, parameters, more });
    const message = Buffer.from(`${text}\0`);
    if (message.length > MESSAGE_BYTES) {
      throw new errors.InvalidRequest("the request is larger than 64 MiB");
    }
    const deadline = performance.now() + this.#connectTimeout;
    for (;;) {
      try {
        return await this.#trySend(message, parameters.id, signal);
      } catch (error) {
        signal?.throwIfAborted();
        const passing = error instanceof errors.Unavailable && error.retry;
        if (!passing || performance.now() >= deadline) throw error;
        await sleep(RECONNECT_MS);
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
   * @param {string | undefined} id
   * @param {AbortSignal | undefined} signal
   */
  async #trySend(message, id, signal) {
    signal?.throwIfAborted();
    const path = this.#path || process.env.TOOLJAIL_SOCKET || DEFAULT_SOCKET;
    // A connection keeps the identity that it was opened with, whatever the process becomes.
    const key = [path, process.geteuid?.(), process.getegid?.(), process.getgroups?.()].join("\0");
    for (let idle; (idle = this.#idle.pop()); ) {
      if (idle.key !== key) idle.close();
      else if (await idle.send(message, id, signal)) return idle;
    }
    const connection = new Connection(this, key);
    await connection.open(path);
    if (await connection.send(message, id, signal)) return connection;
    throw new errors.Unavailable(
      "the supervisor closed the connection before the request was sent", true);
  }
}
