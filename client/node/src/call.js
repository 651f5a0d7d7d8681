// Commands under way: streamed ones and detached ones.
/** @import * as api from "./index.js" */
/** @import { Wire } from "./request.js" */
/** @import { Connection, Pool, Reply } from "./wire.js" */
import { Buffer } from "node:buffer";
import { constants } from "node:os";
import { StringDecoder } from "node:string_decoder";
import { ConnectionLost, NoSuchCall } from "./errors.js";
import { joinChunks, parseBytes, parseReceipt } from "./receipt.js";
import { refuseUnknown } from "./request.js";

const INPUT_PIECE_BYTES = 1 << 20;

/** @implements {api.Controls} */
class Controls {
  #pool;
  /** @type {Promise<unknown>} the supervisor takes one Input at a time */
  #writing = Promise.resolve();

  /**
   * @param {Pool} pool
   * @param {string} id
   */
  constructor(pool, id) {
    this.#pool = pool;
    this.id = id;
  }

  /** @type {api.Controls["write"]} */
  async write(data) {
    const whole = Buffer.from(data);
    return this.#inTurn(async () => {
      for (let start = 0; start < whole.length; start += INPUT_PIECE_BYTES) {
        const base64 = whole.toString("base64", start, start + INPUT_PIECE_BYTES);
        if (!(await this.#control("Input", { base64 })).open) return false;
      }
      return true;
    });
  }

  async closeInput() {
    await this.#inTurn(() => this.#control("Input", { close: true }));
  }

  /** @type {api.Controls["resize"]} */
  async resize(rows, columns) {
    await this.#control("Resize", { rows, columns });
  }

  /** @type {api.Controls["sendSignal"]} */
  async sendSignal(signal) {
    const number = typeof signal === "number" ? signal : constants.signals[signal];
    if (number === undefined) throw new TypeError(`unknown signal ${signal}`);
    await this.#control("Signal", { signal: number });
  }

  async cancel() {
    await this.#control("Cancel", {});
  }

  /**
   * @template T
   * @param {() => Promise<T>} action
   */
  #inTurn(action) {
    const result = this.#writing.then(action);
    this.#writing = result.catch(() => {}); // whoever awaits `result` gets the error
    return result;
  }

  /**
   * @param {string} method
   * @param {Wire} parameters
   * @returns {Promise<Wire>}
   */
  async #control(method, parameters) {
    try {
      return await this.#pool.request(method, { ...parameters, id: this.id });
    } catch (error) {
      if (error instanceof NoSuchCall) return {}; // it has just ended, which no caller can rule out
      throw error;
    }
  }
}

/** @implements {api.Call} */
export class Call extends Controls {
  #connection;
  #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  /** @type {api.Chunk[]} */
  #chunks = [];
  /** @type {api.Receipt | null | undefined} null at the end of an Attach that does not follow */
  #receipt;
  /** @type {Promise<void> | undefined} the one read under way; it stays if it failed */
  #reading;

  /**
   * @param {Pool} pool
   * @param {string} id
   * @param {{connection: Connection, reply: Reply}} started
   */
  constructor(pool, id, { connection, reply }) {
    super(pool, id);
    this.#connection = connection;
    this.#take(reply);
  }

  /**
   * @param {Pool} pool
   * @param {string} method
   * @param {Wire} parameters
   * @param {AbortSignal} [signal]
   */
  static async start(pool, method, parameters, signal) {
    const started = await pool.start(method, parameters, { more: true, signal });
    return new Call(pool, parameters.id, started);
  }

  async *[Symbol.asyncIterator]() {
    try {
      for (let chunk; (chunk = await this.read()); ) yield chunk;
    } finally {
      if (this.#receipt === undefined) this.#connection.close();
    }
  }

  async read() {
    while (this.#chunks.length === 0 && this.#receipt === undefined) await this.#advance();
    return this.#chunks.shift() ?? null;
  }

  async wait() {
    while (this.#receipt === undefined) {
      await this.#advance();
      this.#chunks.length = 0;
    }
    return /** @type {api.Receipt} */ (this.#receipt);
  }

  #advance() {
    this.#reading ??= this.#connection.receive().then((reply) => {
      this.#reading = undefined;
      this.#take(reply);
    });
    return this.#reading;
  }

  /** @param {Reply} reply */
  #take({ parameters, continues }) {
    if (continues) this.#addChunks(parameters);
    else this.#receipt = parameters.outcome ? parseReceipt(parameters) : null;
  }

  /** @param {Wire} parameters */
  #addChunks(parameters) {
    const { droppedBytes } = parameters;
    if (droppedBytes) {
      this.#chunks.push({ stream: "stdout", data: Buffer.alloc(0), text: "", droppedBytes });
    }
    for (const name of /** @type {const} */ (["stdout", "stderr"])) {
      if (!parameters[name]) continue;
      const data = parseBytes(parameters[name]);
      this.#chunks.push({ stream: name, data, text: this.#decoders[name].write(data) });
    }
  }
}

/**
 * @param {Pool} pool
 * @param {string} id
 */
export async function loggedReceipt(pool, id) {
  return parseReceipt((await pool.request("GetReceipt", { id })).receipt);
}

/** @implements {api.Process} */
export class Process extends Controls {
  #pool;
  #receipt;

  /**
   * @param {Pool} pool
   * @param {string} id
   * @param {api.Receipt | null} receipt
   */
  constructor(pool, id, receipt = null) {
    super(pool, id);
    this.#pool = pool;
    this.#receipt = receipt;
  }

  /** @type {api.Process["stream"]} */
  async stream({ signal, ...unknown } = {}) {
    refuseUnknown(unknown);
    return this.#attach(true, signal);
  }

  async output() {
    const chunks = [];
    try {
      for await (const chunk of await this.#attach(false)) chunks.push(chunk);
    } catch (error) {
      // As for one that never started.
      const silent = this.#receipt && !this.#receipt.stdout.bytes && !this.#receipt.stderr.bytes;
      if (!(error instanceof NoSuchCall && silent)) throw error;
    }
    return joinChunks(chunks);
  }

  async poll() {
    return this.#receipt ?? this.#fetchReceipt(false);
  }

  /** @type {api.Process["wait"]} */
  async wait({ signal, ...unknown } = {}) {
    refuseUnknown(unknown);
    while (!this.#receipt) {
      await this.#fetchReceipt(true, signal).catch((error) => {
        if (!(error instanceof ConnectionLost)) throw error;
      });
    }
    return this.#receipt;
  }

  async kill() {
    await this.cancel();
    return this.wait();
  }

  /**
   * @param {boolean} follow
   * @param {AbortSignal} [signal]
   */
  async #fetchReceipt(follow, signal) {
    const receipt = await this.#attach(follow, signal).then((call) => call.wait(), (error) => {
      if (!(error instanceof NoSuchCall)) throw error;
      return loggedReceipt(this.#pool, this.id); // it ended long ago, or with its session
    });
    return (this.#receipt ??= receipt);
  }

  /**
   * @param {boolean} follow
   * @param {AbortSignal} [signal]
   */
  #attach(follow, signal) {
    return Call.start(this.#pool, "Attach", { id: this.id, follow }, signal);
  }
}
