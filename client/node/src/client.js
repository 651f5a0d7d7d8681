// The public methods. index.d.ts describes them, and tsc holds these classes to it.
/** @import * as api from "./index.js" */
/** @import { Wire } from "./request.js" */
/** @import { Connection } from "./wire.js" */
import { Buffer } from "node:buffer";
import { constants } from "node:os";
import { StringDecoder } from "node:string_decoder";
import { NoSuchCall } from "./errors.js";
import { parseBytes, parseReceipt, runParameters } from "./request.js";
import { Pool } from "./wire.js";

const INPUT_PIECE_BYTES = 1 << 20;

/** @implements {api.Client} */
export class Client {
  #pool;

  /** @param {api.ClientOptions} options */
  constructor({ socket, connectTimeout = 2000, ...unknown } = {}) {
    for (const name of Object.keys(unknown)) throw new TypeError(`unknown option ${name}`);
    this.#pool = new Pool(socket, connectTimeout);
  }

  /** @type {api.Client["run"]} */
  async run(argv, options = {}) {
    const parameters = runParameters(argv, options);
    if (parameters.stdin?.stream) throw new TypeError("openInput needs stream(); run takes input");
    const connection = await this.#pool.send("Run", parameters, { signal: options.signal });
    return parseReceipt((await connection.receive()).parameters);
  }

  /** @type {api.Client["stream"]} */
  async stream(argv, options = {}) {
    const parameters = runParameters(argv, options);
    const { signal } = options;
    const connection = await this.#pool.send("Run", parameters, { more: true, signal });
    return Call.start(this, parameters.id, connection);
  }

  /** @type {api.Client["cancel"]} */
  async cancel(which) {
    return (await this.request("Cancel", which)).canceled;
  }

  /** @type {api.Client["receipt"]} */
  async receipt(id) {
    return parseReceipt((await this.request("GetReceipt", { id })).receipt);
  }

  /** @param {string} method */
  async request(method, parameters = {}) {
    const connection = await this.#pool.send(method, parameters);
    return (await connection.receive()).parameters;
  }

  close() {
    this.#pool.close();
  }
}

/** @implements {api.Call} */
class Call {
  #client;
  #connection;
  #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  /** @type {api.Chunk[]} */
  #chunks = [];
  /** @type {api.Receipt | undefined} */
  #receipt;
  /** @type {Promise<void> | undefined} the one read under way; it stays if it failed */
  #reading;
  /** @type {Promise<unknown>} the supervisor takes one Input at a time */
  #writing = Promise.resolve();

  /**
   * @param {Client} client
   * @param {string} id
   * @param {Connection} connection
   */
  constructor(client, id, connection) {
    this.#client = client;
    this.id = id;
    this.#connection = connection;
  }

  /** @param {ConstructorParameters<typeof Call>} parts */
  static async start(...parts) {
    const call = new Call(...parts);
    await call.#advance();
    return call;
  }

  async *[Symbol.asyncIterator]() {
    try {
      for (let chunk; (chunk = await this.read()); ) yield chunk;
    } finally {
      if (!this.#receipt) this.#connection.close();
    }
  }

  async read() {
    while (this.#chunks.length === 0 && !this.#receipt) await this.#advance();
    return this.#chunks.shift() ?? null;
  }

  async wait() {
    while (!this.#receipt) {
      await this.#advance();
      this.#chunks.length = 0;
    }
    return this.#receipt;
  }

  /** @type {api.Call["write"]} */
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

  /** @type {api.Call["resize"]} */
  async resize(rows, columns) {
    await this.#control("Resize", { rows, columns });
  }

  /** @type {api.Call["sendSignal"]} */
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
      return await this.#client.request(method, { ...parameters, id: this.id });
    } catch (error) {
      if (error instanceof NoSuchCall) return {}; // it has just ended, which no caller can rule out
      throw error;
    }
  }

  #advance() {
    this.#reading ??= this.#connection.receive().then(({ parameters, continues }) => {
      this.#reading = undefined;
      if (continues) this.#addChunks(parameters);
      else this.#receipt = parseReceipt(parameters);
    });
    return this.#reading;
  }

  /** @param {Wire} parameters */
  #addChunks(parameters) {
    for (const name of /** @type {const} */ (["stdout", "stderr"])) {
      if (!parameters[name]) continue;
      const data = parseBytes(parameters[name]);
      this.#chunks.push({ stream: name, data, text: this.#decoders[name].write(data) });
    }
  }
}

const shared = new Client();
export const run = shared.run.bind(shared);
export const stream = shared.stream.bind(shared);
