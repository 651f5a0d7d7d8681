// What the adapters for agent frameworks share.
/** @import { Receipt } from "./index.js" */
import { parseReceipt } from "./receipt.js";

const RECEIPTS_KEPT = 1000;

/**
 * What a model should know of a command beside its output and status, a sentence each.
 * @param {Receipt} receipt
 */
export function notesFor({ outcome, message, denials, hints = [], warnings }) {
  return [
    ...(outcome === "exited" ? [] : [`Ended (${outcome}): ${message}`]),
    ...denials.map(({ kind, target }) => `Denied by the jail: ${kind} ${target}`),
    ...hints.map((hint) => `Hint: ${hint}`),
    ...warnings.map((warning) => `Warning: ${warning}`),
  ].map((note) => `[tooljail] ${note}`);
}

/** An episode's latest receipts. They are kept without their output, as in the supervisor's log. */
export class Ledger {
  /** @type {Receipt[]} */
  receipts = [];
  #onReceipt;

  /** @param {(receipt: Receipt) => void} [onReceipt] gets every one, whole */
  constructor(onReceipt) {
    this.#onReceipt = onReceipt;
  }

  /** @param {Receipt} receipt */
  record(receipt) {
    const [stdout, stderr] = [receipt.stdout, receipt.stderr].map(
      ({ bytes }) => ({ bytes, truncated: false }));
    this.receipts.push(parseReceipt({ ...receipt, stdout, stderr }));
    if (this.receipts.length > RECEIPTS_KEPT) this.receipts.shift();
    this.#onReceipt?.(receipt);
    return receipt;
  }
}
