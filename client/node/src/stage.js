// What calls have written to a workspace, kept apart from it.
/** @import * as api from "./index.js" */
/** @import { Wire } from "./request.js" */
/** @import { Pool } from "./wire.js" */
import { WHOLE_FILE_BYTES, wholeFile } from "./files.js";
import { parseBytes, parseChange, parseCommit } from "./receipt.js";
import { refuseUnknown } from "./request.js";

/** @param {AsyncIterable<Wire>} replies */
async function* piecesOf(replies) {
  for await (const reply of replies) yield parseBytes(reply);
}

/** @implements {api.Stage} */
export class Stage {
  #pool;
  #which;

  /**
   * @param {Pool} pool
   * @param {string} name
   * @param {api.StageOwner} owner
   */
  constructor(pool, name, { tenant, callerUid, ...unknown } = {}) {
    refuseUnknown(unknown);
    this.#pool = pool;
    this.#which = { stage: name, tenant, callerUid };
    this.name = name;
  }

  /** @type {api.Stage["diff"]} */
  async diff(options = {}) {
    const rows = [];
    for await (const { changes } of this.#replies("DiffStage", {}, options)) rows.push(changes);
    return rows.flat().map(parseChange);
  }

  /** @type {api.Stage["patch"]} */
  async patch({ raw, maxBytes = WHOLE_FILE_BYTES, ...options } = {}) {
    const pieces = piecesOf(this.#replies("GetStagePatch", { raw }, options));
    return wholeFile(`${this.name}.patch`, pieces, maxBytes, "diff");
  }

  /** @type {api.Stage["commit"]} */
  async commit({ allow, overwrite, ...options } = {}) {
    return parseCommit(await this.#request("CommitStage", { allow, overwrite }, options));
  }

  /** @type {api.Stage["discard"]} */
  async discard(options = {}) {
    await this.#request("DiscardStage", {}, options);
  }

  /** @type {api.Stage["checkpoint"]} */
  async checkpoint(options = {}) {
    return (await this.#request("CheckpointStage", {}, options)).checkpoint;
  }

  /** @type {api.Stage["rollback"]} */
  async rollback(checkpoint, options = {}) {
    await this.#request("RollbackStage", { checkpoint }, options);
  }

  /**
   * @param {string} method
   * @param {Wire} parameters
   * @param {api.Abortable} options
   */
  #request(method, parameters, { signal, ...unknown }) {
    refuseUnknown(unknown);
    return this.#pool.request(method, { ...this.#which, ...parameters }, signal);
  }

  /**
   * @param {string} method
   * @param {Wire} parameters
   * @param {api.Abortable} options
   */
  #replies(method, parameters, { signal, ...unknown }) {
    refuseUnknown(unknown);
    return this.#pool.replies(method, { ...this.#which, ...parameters }, signal);
  }
}
