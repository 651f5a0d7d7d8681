// A jail that lasts.
/** @import * as api from "./index.js" */
/** @import { Pool } from "./wire.js" */
import { Call, Process, loggedReceipt } from "./call.js";
import { NoSuchCall, NoSuchSession } from "./errors.js";
import { Files } from "./files.js";
import { parseReceipt } from "./receipt.js";
import { closedInput, commandParameters, refuseUnknown, updateParameters } from "./request.js";

/** @implements {api.Session} */
export class Session {
  #pool;
  #opened;
  /** @type {api.Receipt | undefined} */
  receipt;
  /** @type {api.Stage | undefined} */
  stage;

  /**
   * @param {Pool} pool
   * @param {string} id
   * @param {boolean} opened by this object, and not reattached
   */
  constructor(pool, id, opened) {
    this.#pool = pool;
    this.#opened = opened;
    this.id = id;
    this.files = new Files(pool, id);
  }

  /** @type {api.Session["run"]} */
  async run(argv, options = {}) {
    const parameters = closedInput(commandParameters(this.id, argv, options));
    return parseReceipt(await this.#pool.request("Run", parameters, options.signal));
  }

  /** @type {api.Session["sh"]} */
  sh(script, options) {
    return this.run({ script }, options);
  }

  /** @type {api.Session["stream"]} */
  async stream(argv, options = {}) {
    return Call.start(this.#pool, "Run", commandParameters(this.id, argv, options), options.signal);
  }

  /** @type {api.Session["spawn"]} */
  async spawn(argv, options = {}) {
    const parameters = { ...commandParameters(this.id, argv, options), detach: true };
    const reply = await this.#pool.request("Run", parameters, options.signal);
    return new Process(this.#pool, reply.id, reply.started ? null : parseReceipt(reply));
  }

  /** @type {api.Session["attach"]} */
  attach(id) {
    return new Process(this.#pool, id);
  }

  /** @type {api.Session["connect"]} */
  async connect(port, { signal, ...unknown } = {}) {
    refuseUnknown(unknown);
    const parameters = { session: this.id, port };
    const { connection } = await this.#pool.start("Connect", parameters, { upgrade: true, signal });
    return connection.detach();
  }

  async info() {
    /** @type {api.SessionInfo[]} */
    const sessions = (await this.#pool.request("ListSessions", {})).sessions;
    const info = sessions.find(({ id }) => id === this.id);
    if (!info) throw new NoSuchSession(`there is no open session ${JSON.stringify(this.id)}`);
    return info;
  }

  /** @type {api.Session["update"]} */
  async update(options = {}) {
    const { allowHosts, allowRequests, secrets } =
      await this.#pool.request("UpdateSession", updateParameters(this.id, options), options.signal);
    return { allowHosts, allowRequests, secrets };
  }

  async pause() {
    await this.#request("PauseSession");
  }

  async resume() {
    await this.#request("ResumeSession");
  }

  async close() {
    try {
      return (this.receipt ??= parseReceipt((await this.#request("CloseSession")).receipt));
    } catch (ended) {
      if (!(ended instanceof NoSuchSession)) throw ended;
      return (this.receipt = await loggedReceipt(this.#pool, this.id).catch((error) => {
        throw error instanceof NoSuchCall ? ended : error;
      }));
    }
  }

  async [Symbol.asyncDispose]() {
    if (this.#opened) await this.close();
  }

  /** @param {string} method */
  #request(method) {
    return this.#pool.request(method, { session: this.id });
  }
}
