// From options to the parameters of the supervisor's methods. It checks the values.
/** @import * as api from "./index.js" */
/** @typedef {Record<string, any>} Wire */
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import process from "node:process";
import { secretList, withoutSecrets } from "./secret.js";
import { MERGE_ARGV, SCRIPT_ARGV, isScript, scriptEnvironment } from "./shell.js";

export const MAX = -1;

const COMMON = ["cwd", "id", "labels", "env", "umask"];
const NETWORK = ["allowHosts", "allowRequests", "secrets"];
const JAIL = ["workspace", "workspaceAt", "home", "policy", "tenant", "read", "write", "hide",
  "cache", "rootfs", "stage", "discard", "toolchains", ...NETWORK];
const RUN_OPTIONS = [...COMMON, ...JAIL, "terminal"];
const SESSION_OPTIONS = [...COMMON, ...JAIL];
const COMMAND_OPTIONS = [...COMMON, "terminal"];
const UPDATE_OPTIONS = [...NETWORK, "removeHosts", "removeRequests", "removeSecrets"];
const PATHS = ["workspace", "home", "rootfs"];
const PLACES = { callerHome: "HOME", callerConfigHome: "XDG_CONFIG_HOME",
  callerGitConfig: "GIT_CONFIG_GLOBAL" };
const TIMES = ["timeout", "cpuTime", "grace"];
const COUNTS = ["memoryBytes", "memoryHighBytes", "outputBytes", "diskBytes", "tasks",
  "cpuPercent", "cpuWeight"];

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

/** @param {object} options what is left of them when the known ones are taken out */
export function refuseUnknown(options) {
  for (const name of Object.keys(options)) throw new TypeError(`unknown option ${name}`);
}

/**
 * @param {Wire} options
 * @param {string[]} known those that are no limits
 */
function convert(options, known) {
  /** @type {Wire} */
  const wire = { id: randomUUID(), limits: {} };
  for (const [name, value] of Object.entries(options)) {
    if (value == null || name === "signal") continue;
    if (known.includes(name)) wire[name] = PATHS.includes(name) ? absolute(value) : value;
    else if (TIMES.includes(name)) wire.limits[`${name}Usec`] = finite(name, value, 1000);
    else if (COUNTS.includes(name)) wire.limits[name] = finite(name, value);
    else throw new TypeError(`unknown option ${name}`);
  }
  for (const [field, variable] of known.includes("home") ? Object.entries(PLACES) : []) {
    if (process.env[variable]?.startsWith("/")) wire[field] = process.env[variable];
  }
  if ("secrets" in wire) wire.secrets = secretList(wire.secrets);
  if (wire.secrets && wire.env) wire.env = withoutSecrets(wire.env, wire.secrets);
  return wire;
}

/**
 * @param {readonly string[]} argv
 * @param {api.StreamOptions} options
 */
export function runParameters(argv, options, known = RUN_OPTIONS) {
  const { input, openInput, mergeOutput, ...rest } = options;
  const wire = convert(rest, known);
  wire.argv = mergeOutput && Array.isArray(argv) && argv.length ? [...MERGE_ARGV, ...argv] : argv;
  if (openInput && input != null) throw new TypeError("give input or openInput, not both");
  if (openInput) wire.stdin = { stream: true };
  if (input != null) wire.stdin = { base64: Buffer.from(input).toString("base64") };
  return wire;
}

/** @param {api.SessionOptions} options */
export function sessionParameters({ idleTimeout, ...options }) {
  const wire = convert(options, SESSION_OPTIONS);
  if (idleTimeout != null) wire.idleTimeoutUsec = finite("idleTimeout", idleTimeout, 1000);
  return wire;
}

/**
 * @param {string} session
 * @param {readonly string[] | api.Script} argv
 * @param {api.CommandStreamOptions} options
 */
export function commandParameters(session, argv, options) {
  const wire = isScript(argv)
    ? runParameters(SCRIPT_ARGV, { ...options, env: scriptEnvironment(argv, options) },
      COMMAND_OPTIONS)
    : runParameters(argv, options, COMMAND_OPTIONS);
  wire.session = session;
  return wire;
}

/**
 * @param {string} session
 * @param {api.UpdateOptions} options
 */
export function updateParameters(session, options) {
  /** @type {Wire} */
  const wire = { session };
  for (const [name, value] of Object.entries(options)) {
    if (value == null || name === "signal") continue;
    if (!UPDATE_OPTIONS.includes(name)) throw new TypeError(`unknown option ${name}`);
    wire[name] = name === "secrets" ? secretList(value) : value;
  }
  return wire;
}

/** @param {Wire} wire */
export function closedInput(wire) {
  if (wire.stdin?.stream) throw new TypeError("openInput needs stream(); run takes input");
  return wire;
}
