// The public methods. index.d.ts describes them, and tsc holds the classes to it.
/** @import * as api from "./index.js" */
import { Call, loggedReceipt } from "./call.js";
import { loggedReceipts, usageReport } from "./log.js";
import { parseReceipt } from "./receipt.js";
import { closedInput, refuseUnknown, runParameters, sessionParameters } from "./request.js";
import { Session } from "./session.js";
import { Stage } from "./stage.js";
import { withToolchains } from "./toolchains.js";
import { Pool } from "./wire.js";

/** @implements {api.Client} */
export class Client {
  #pool;
  #socket;

  /** @param {api.ClientOptions} options */
  constructor({ socket, connectTimeout = 2000, ...unknown } = {}) {
    refuseUnknown(unknown);
    this.#pool = new Pool(socket, connectTimeout);
    this.#socket = socket;
  }

  /** @type {api.Client["run"]} */
  async run(argv, options = {}) {
    const parameters = closedInput(runParameters(argv, options));
    return parseReceipt(await withToolchains(parameters, this.#socket,
      (wire) => this.#pool.request("Run", wire, options.signal)));
  }

  /** @type {api.Client["stream"]} */
  async stream(argv, options = {}) {
    return withToolchains(runParameters(argv, options), this.#socket,
      (wire) => Call.start(this.#pool, "Run", wire, options.signal));
  }

  /** @type {api.Client["session"]} */
  async session(options = {}) {
    const parameters = sessionParameters(options);
    const reply = await withToolchains(parameters, this.#socket,
      (wire) => this.#pool.request("OpenSession", wire, options.signal));
    const session = new Session(this.#pool, reply.session, true);
    const { stage, tenant } = parameters;
    if (stage) session.stage = this.stage(stage, { tenant });
    return session;
  }

  /** @type {api.Client["reattach"]} */
  async reattach(id) {
    const session = new Session(this.#pool, id, false);
    const { stage, tenant, callerUid } = await session.info();
    if (stage) session.stage = this.stage(stage, { tenant, callerUid });
    return session;
  }

  /** @type {api.Client["sessions"]} */
  async sessions(which) {
    return (await this.request("ListSessions", which)).sessions;
  }

  /** @type {api.Client["stage"]} */
  stage(name, owner) {
    return new Stage(this.#pool, name, owner);
  }

  /** @type {api.Client["stages"]} */
  async stages(which) {
    return (await this.request("ListStages", which)).stages;
  }

  /** @type {api.Client["cancel"]} */
  async cancel(which) {
    return (await this.request("Cancel", which)).canceled;
  }

  /** @type {api.Client["receipt"]} */
  receipt(id) {
    return loggedReceipt(this.#pool, id);
  }

  /** @type {api.Client["receipts"]} */
  receipts(which = {}) {
    return loggedReceipts(this.#pool, which);
  }

  /** @type {api.Client["usage"]} */
  usage(which = {}) {
    return usageReport(this.#pool, which);
  }

  /** @param {string} method */
  request(method, parameters = {}) {
    return this.#pool.request(method, parameters);
  }

  close() {
    this.#pool.close();
  }
}

const shared = new Client();
export const run = shared.run.bind(shared);
export const stream = shared.stream.bind(shared);
export const session = shared.session.bind(shared);
export const stage = shared.stage.bind(shared);
