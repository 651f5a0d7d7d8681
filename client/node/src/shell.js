// Commands that go through a shell in the jail. No text of the caller's is pasted into its code.
/** @import { CommandOptions, Script } from "./index.js" */
import { readFileSync } from "node:fs";

export const MERGE_ARGV = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh"];

// One line, so that the shell's messages give the script's own line numbers. It saves after the
// script as well as in shell.sh's trap, which the script may have replaced.
const RUN = 'eval "$_tj_main"; eval " $_tj_script"; { _tj_status=$?; set +aeuvx; } 2>/dev/null; ' +
  "_tj_finish; exit $_tj_status";
const CHOOSE = '[ -x /bin/bash ] && exec /bin/bash -c "$1" bash; exec /bin/sh -c "$1" sh';
export const SCRIPT_ARGV = ["/bin/sh", "-c", CHOOSE, "sh", RUN];

/** @type {string | undefined} */
let main;

/**
 * @param {readonly string[] | Script} argv
 * @returns {argv is Script}
 */
export function isScript(argv) {
  return Object.hasOwn(argv, "script");
}

/**
 * @param {Script} script
 * @param {CommandOptions} options
 */
export function scriptEnvironment({ script }, { env, cwd, terminal }) {
  if (typeof script !== "string") throw new TypeError("a script must be a string");
  main ??= readFileSync(new URL("shell.sh", import.meta.url), "utf8");
  const given = Object.keys(env ?? {}).filter((name) => env?.[name] != null);
  if (cwd != null) given.push("PWD");
  if (terminal) given.push("TERM");
  return { ...env, _tj_main: main, _tj_script: script, _tj_given: given.join(" ") };
}
