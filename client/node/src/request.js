// Between this package's types and the wire's. The supervisor checks the values.
/** @import { Output, Receipt, StreamOptions } from "./index.js" */
/** @typedef {Record<string, any>} Wire */
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import process from "node:process";

export const MAX = -1;

const PLAIN = ["cwd", "policy", "tenant", "id", "labels", "env", "umask", "terminal", "read",
  "write", "hide", "allowHosts"];
const PATHS = ["workspace", "home"];
const TIMES = ["timeout", "cpuTime", "grace"];
const COUNTS = ["memoryBytes", "memoryHighBytes", "outputBytes", "tasks", "cpuPercent",
  "cpuWeight"];

/**
 * An empty string goes as it is, to be refused: it must not come to mean the current folder.
 * @param {unknown} path
 */
function absolute(path) {
  return typeof path === "string" && /^[^/]/.test(path) ? `${process.cwd()}/${path}` : path;
}

/**
 * JSON would turn NaN into null, which means that no limit was asked for.
 * @param {string} name
 * @param {unknown} value
 */
function finite(name, value, scale = 1) {
  if (typeof value !== "number" || !Number.isFinite(value)) {
    throw new TypeError(`${name} must be a finite number`);
  }
  return value === MAX || scale === 1 ? value : Math.ceil(value * scale);
}

/**
 * @param {readonly string[]} argv
 * @param {StreamOptions} options
 * @returns {Wire}
 */
export function runParameters(argv, { input, openInput, ...options }) {
  /** @type {Wire} */
  const wire = { argv, id: randomUUID(), limits: {} };
  for (const [name, value] of Object.entries(options)) {
    if (value == null || name === "signal") continue;
    if (PLAIN.includes(name)) wire[name] = value;
    else if (PATHS.includes(name)) wire[name] = absolute(value);
    else if (TIMES.includes(name)) wire.limits[`${name}Usec`] = finite(name, value, 1000);
    else if (COUNTS.includes(name)) wire.limits[name] = finite(name, value);
    else throw new TypeError(`unknown option ${name}`);
  }
  if (openInput && input != null) throw new TypeError("give input or openInput, not both");
  if (openInput) wire.stdin = { stream: true };
  if (input != null) wire.stdin = { base64: Buffer.from(input).toString("base64") };
  if (process.env.HOME?.startsWith("/")) wire.callerHome = process.env.HOME;
  return wire;
}

/** @param {Wire} wire */
export function parseBytes({ text, base64 }) {
  return base64 == null ? Buffer.from(text ?? "") : Buffer.from(base64, "base64");
}

/**
 * @param {Wire} wire
 * @returns {Output}
 */
function parseOutput(wire) {
  const { bytes = null, truncated, headBytes = null } = wire;
  const data = parseBytes(wire);
  return { data, text: wire.text ?? data.toString(), bytes, truncated, headBytes };
}

/**
 * @param {Wire} wire
 * @returns {Receipt}
 */
export function parseReceipt(wire) {
  return {
    .../** @type {Receipt} */ (wire),
    ok: wire.outcome === "exited" && wire.exitCode === 0,
    stdout: parseOutput(wire.stdout),
    stderr: parseOutput(wire.stderr),
  };
}
