// From the wire's replies to this package's types.
/** @import { Change, Chunk, CommitResult, Output, Receipt } from "./index.js" */
/** @import { Wire } from "./request.js" */
import { Buffer } from "node:buffer";

/** @param {Wire} wire */
export function parseBytes({ text, base64 }) {
  return base64 == null ? Buffer.from(text ?? "") : Buffer.from(base64, "base64");
}

/** @this {Output} */
function marked() {
  if (!this.truncated) return this.text;
  const cut = this.headBytes ?? 0;
  const [head, tail] = [this.data.toString("utf8", 0, cut), this.data.toString("utf8", cut)];
  const newline = head && !head.endsWith("\n") ? "\n" : "";
  return `${head}${newline}[${(this.bytes ?? 0) - this.data.length} bytes left out]\n${tail}`;
}

/**
 * `marked` is not enumerable, so that a logged or serialized receipt does not repeat the text.
 * @param {Buffer} data
 * @param {Wire} wire
 */
function makeOutput(data, { text, bytes = null, truncated, headBytes = null }) {
  const output = { data, text: text ?? data.toString(), bytes, truncated, headBytes };
  return /** @type {Output} */ (Object.defineProperty(output, "marked", { get: marked }));
}

/**
 * @param {Wire} wire
 * @returns {Receipt}
 */
export function parseReceipt(wire) {
  return {
    .../** @type {Receipt} */ (wire),
    ok: wire.outcome === "exited" && wire.exitCode === 0,
    stdout: makeOutput(parseBytes(wire.stdout), wire.stdout),
    stderr: makeOutput(parseBytes(wire.stderr), wire.stderr),
  };
}

/** @this {Change} */
function pathBytes() {
  return parseBytes({ text: this.path, base64: this.pathBase64 });
}

/** @param {Wire} wire */
export function parseChange(wire) {
  return /** @type {Change} */ (Object.defineProperty(wire, "pathBytes", { get: pathBytes }));
}

/**
 * @param {Wire} wire
 * @returns {CommitResult}
 */
export function parseCommit(wire) {
  return {
    .../** @type {CommitResult} */ (wire),
    ok: !wire.heldCount && !wire.conflictCount,
    held: wire.held.map(parseChange),
    conflicts: wire.conflicts.map(parseChange),
  };
}

/**
 * What follows the last gap, as a tail.
 * @param {Chunk[]} chunks
 */
export function joinChunks(chunks) {
  let [start, bytes] = [0, 0];
  for (const [index, { data, droppedBytes = 0 }] of chunks.entries()) {
    if (droppedBytes) start = index;
    bytes += droppedBytes + data.length;
  }
  const data = Buffer.concat(chunks.slice(start).map((chunk) => chunk.data));
  const truncated = bytes > data.length;
  return makeOutput(data, { bytes, truncated, headBytes: truncated ? 0 : null });
}
