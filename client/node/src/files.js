// A session's files. They travel in frames of a 4-byte length and that many bytes, then a 0.
/** @import * as api from "./index.js" */
/** @import { Wire } from "./request.js" */
/** @import { Connection, Pool } from "./wire.js" */
import { Buffer } from "node:buffer";
import { FileFailed, NoSuchFile, NotAFolder } from "./errors.js";
import { refuseUnknown } from "./request.js";

const FRAME_BYTES = 1 << 20;
const HEADER_BYTES = 4;
export const WHOLE_FILE_BYTES = 256 << 20;

/**
 * Collects a file in memory. The tool chose its size, so there is a limit.
 * @param {string} path
 * @param {AsyncIterable<Buffer>} source
 * @param {number} maxBytes
 */
export async function wholeFile(path, source, maxBytes, otherWay = "readStream") {
  if (!(maxBytes >= 0)) throw new TypeError("maxBytes must be a number, and not negative");
  const pieces = [];
  let size = 0;
  for await (const piece of source) {
    if ((size += piece.length) > maxBytes) {
      throw new FileFailed(`${JSON.stringify(path)} has more than ${maxBytes} bytes: ` +
        `raise maxBytes, or use ${otherWay}`);
    }
    pieces.push(piece);
  }
  return Buffer.concat(pieces);
}

/** @param {Connection} connection */
async function receiveLength(connection) {
  let header = Buffer.alloc(0);
  while (header.length < HEADER_BYTES) {
    header = Buffer.concat([header, await connection.receiveBytes(HEADER_BYTES - header.length)]);
  }
  return header.readUInt32BE();
}

/**
 * @param {Connection} connection
 * @param {number} length
 */
function sendLength(connection, length) {
  const header = Buffer.alloc(HEADER_BYTES);
  header.writeUInt32BE(length);
  return connection.sendBytes(header);
}

/**
 * An empty piece makes no frame, so it does not end the file.
 * @param {Connection} connection
 * @param {unknown} piece
 */
async function sendPiece(connection, piece) {
  const bytes = typeof piece === "string" ? Buffer.from(piece) : piece;
  if (!(bytes instanceof Uint8Array)) throw new TypeError("a file is made of text or bytes");
  for (let start = 0; start < bytes.length; start += FRAME_BYTES) {
    const frame = bytes.subarray(start, start + FRAME_BYTES);
    await sendLength(connection, frame.length);
    await connection.sendBytes(frame);
  }
}

/** @implements {api.Files} */
export class Files {
  #pool;
  #session;

  /**
   * @param {Pool} pool
   * @param {string} session
   */
  constructor(pool, session) {
    this.#pool = pool;
    this.#session = session;
  }

  /** @type {api.Files["read"]} */
  async read(path, { maxBytes = WHOLE_FILE_BYTES, ...options } = {}) {
    return wholeFile(path, this.readStream(path, options), maxBytes);
  }

  /** @type {api.Files["readText"]} */
  async readText(path, options) {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    return decoder.decode(await this.read(path, options));
  }

  /** @type {api.Files["readStream"]} */
  async *readStream(path, { signal, ...unknown } = {}) {
    refuseUnknown(unknown);
    const connection = await this.#upgrade("ReadFile", { path }, signal);
    try {
      for (let left; (left = await receiveLength(connection)); ) {
        while (left > 0) {
          const piece = await connection.receiveBytes(left);
          left -= piece.length;
          yield piece;
        }
      }
      await connection.receive();
    } finally {
      connection.close();
    }
  }

  /** @type {api.Files["write"]} */
  async write(path, content, { mode, append, signal, ...unknown } = {}) {
    refuseUnknown(unknown);
    const whole = typeof content === "string" || content instanceof Uint8Array;
    const begin = () => this.#upgrade("WriteFile", { path, mode, append }, signal);
    let connection;
    try {
      // Reading comes first: a stream that fails with no reader would end the process.
      for await (const piece of whole ? [content] : content) {
        await sendPiece((connection ??= await begin()), piece);
      }
      await sendLength((connection ??= await begin()), 0);
      await connection.receive();
    } finally {
      connection?.close();
    }
  }

  /** @type {api.Files["stat"]} */
  async stat(path, { follow, ...unknown } = {}) {
    refuseUnknown(unknown);
    return (await this.#request("StatFile", { path, follow })).file;
  }

  /** @type {api.Files["exists"]} */
  async exists(path) {
    return this.stat(path).then(() => true, (error) => {
      if (error instanceof NoSuchFile || error instanceof NotAFolder) return false;
      throw error;
    });
  }

  async list(path = ".") {
    return (await this.#request("ListFiles", { path })).files;
  }

  /** @type {api.Files["makeFolder"]} */
  async makeFolder(path) {
    await this.#request("MakeFolder", { path });
  }

  /** @type {api.Files["remove"]} */
  async remove(path, { recursive, ...unknown } = {}) {
    refuseUnknown(unknown);
    await this.#request("RemoveFile", { path, recursive });
  }

  /**
   * @param {string} method
   * @param {Wire} parameters
   */
  #request(method, parameters) {
    return this.#pool.request(method, { session: this.#session, ...parameters });
  }

  /**
   * @param {string} method
   * @param {Wire} parameters
   * @param {AbortSignal | undefined} signal
   */
  async #upgrade(method, parameters, signal) {
    const whole = { session: this.#session, ...parameters };
    return (await this.#pool.start(method, whole, { upgrade: true, signal })).connection;
  }
}
