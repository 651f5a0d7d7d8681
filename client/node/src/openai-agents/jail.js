// A sandbox's session: finding it again, its receipts, and the adapter's own commands in it.
/** @import { Client, Receipt, Session } from "../index.js" */
/** @import { Plan } from "./plan.js" */
import { Buffer } from "node:buffer";
import process from "node:process";
import { notesFor } from "../adapter.js";
import { NoSuchSession } from "../errors.js";
import { DIGEST_LABEL, NAME_LABEL } from "./plan.js";

const CLEAN_SHELL = ["/usr/bin/env", "-i", "PATH=/usr/bin:/bin", "LC_ALL=C", "/bin/sh", "-ec"];
const MESSAGE_CHARS = 4000;
const NOTES_KEPT = 32;

/**
 * @param {Client} client
 * @param {Plan} plan
 */
export async function findSession(client, plan) {
  const info = (await client.sessions()).find(({ labels, callerUid }) =>
    labels[NAME_LABEL] === plan.name && callerUid === process.geteuid?.());
  if (!info) return undefined;
  const usable = info.labels[DIGEST_LABEL] === plan.digest && info.state !== "closing";
  try {
    return { session: await client.reattach(info.id), usable };
  } catch (error) {
    if (error instanceof NoSuchSession) return undefined;
    throw error;
  }
}

export class Jail {
  #record;
  /** @type {string[]} from receipts that the model does not see */
  #notes = [];

  /**
   * @param {Session} session
   * @param {(receipt: Receipt) => void} record
   */
  constructor(session, record) {
    this.session = session;
    this.#record = record;
  }

  /**
   * Records a receipt of the model's, and gives all that it has not been told yet.
   * @param {Receipt} receipt
   */
  report(receipt) {
    this.#record(receipt);
    return [...this.#notes.splice(0), ...notesFor(receipt)];
  }

  /** @param {Receipt} receipt */
  record(receipt) {
    this.#notes = this.report(receipt).slice(-NOTES_KEPT);
  }

  /**
   * Runs a script of the adapter's. `failure` is empty if it went well.
   * @param {string} script
   * @param {string[]} words its arguments
   * @param {{input?: Iterable<Uint8Array> | AsyncIterable<Uint8Array>, maxBytes?: number}} options
   */
  async script(script, words, { input = [], maxBytes = MESSAGE_CHARS } = {}) {
    const call = await this.session.stream([...CLEAN_SHELL, script, "sh", ...words],
      { openInput: true, cwd: "/" });
    const feed = async () => {
      try {
        for await (const piece of input) if (!await call.write(piece)) break;
      } finally {
        await call.closeInput();
      }
    };
    /** @type {Buffer[]} */
    const pieces = [];
    let [bytes, errors] = [0, ""];
    const drain = async () => {
      for await (const { stream, data, text } of call) {
        if (stream === "stderr") errors = (errors + text).slice(0, MESSAGE_CHARS);
        else if ((bytes += data.length) <= maxBytes) pieces.push(data);
        else if (bytes - data.length <= maxBytes) await call.cancel();
      }
    };
    await Promise.all([feed(), drain()]);
    const receipt = await call.wait();
    this.record(receipt);
    let failure = "";
    if (bytes > maxBytes) failure = `it has more than ${maxBytes} bytes`;
    else if (!receipt.ok) {
      failure = [errors.trim() || `status ${receipt.exitCode}`, ...notesFor(receipt)].join("\n");
    }
    return { output: Buffer.concat(pieces), errors, failure };
  }
}
