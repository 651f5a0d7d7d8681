// The workspace as a tar archive. Only the jail makes, reads and unpacks one.
/** @import * as sdk from "@openai/agents/sandbox" */
/** @import { Jail } from "./jail.js" */
/** @typedef {sdk.SandboxArchiveLimits | null | undefined} Limits */
import { Buffer } from "node:buffer";
import { SandboxArchiveError, resolveSandboxArchiveLimits } from "@openai/agents/sandbox";
import { toUint8Array } from "@openai/agents-core/sandbox/internal";

const END = Buffer.alloc(1024);

// Status 1 says that a file changed while it was read.
const PACK = `cd -- "$1"; shift
tar -cf - --sparse --numeric-owner --anchored --no-wildcards "$@" . || [ $? = 1 ]`;
const MEASURE = `{ tar -tvf - --numeric-owner --warning=no-unknown-keyword || echo failed >&2; } |
awk '/^[bc]/ { print "it holds a device" > "/dev/stderr" }
  $0 !~ /^d[^.]* [.][/]$/ { members++; bytes += $3 }
  END { printf "%.0f %.0f", members, bytes }'`;
// What the policy protects cannot be deleted, and stays as it is.
const REPLACE = `cd -- "$1"
find . -type d ! -perm -700 -exec chmod u+rwx {} ';' 2>/dev/null || :
find . -mindepth 1 -delete 2>/dev/null || :
tar -xpf - --no-same-owner --skip-old-files --delay-directory-restore`;

/**
 * @param {Limits} limits
 * @param {keyof sdk.SandboxArchiveLimits} name
 */
function limitOf(limits, name) {
  return resolveSandboxArchiveLimits(limits === undefined ? {} : limits)?.[name] ?? Infinity;
}

/**
 * @param {Limits} limits
 * @param {keyof sdk.SandboxArchiveLimits} name
 * @param {number} actual
 */
function checkLimit(limits, name, actual) {
  const limit = limitOf(limits, name);
  if (actual <= limit) return;
  throw new SandboxArchiveError(`the archive is over archiveLimits.${name}: ${actual} > ${limit}`,
    { limit, actual });
}

/**
 * Gives the bytes of an archive that is whole and within the limits.
 * @param {Jail} jail
 * @param {sdk.WorkspaceArchiveData} data
 * @param {Limits} limits
 */
async function checked(jail, data, limits) {
  const bytes = data instanceof Uint8Array ? data : await toUint8Array(data);
  checkLimit(limits, "maxInputBytes", bytes.length);
  if (!END.equals(bytes.subarray(-END.length))) {
    throw new SandboxArchiveError("the archive is not a whole, uncompressed tar file");
  }
  // tar only warns of names that leave the folder.
  const { output, errors, failure } = await jail.script(MEASURE, [], { input: [bytes] });
  if (failure || errors) throw new SandboxArchiveError(`bad archive: ${failure || errors.trim()}`);
  const [members, extracted] = output.toString().split(" ").map(Number);
  checkLimit(limits, "maxMembers", members);
  checkLimit(limits, "maxExtractedBytes", extracted);
  return bytes;
}

/**
 * Refuses to make one that `unpack` would refuse, while the workspace is still there.
 * @param {Jail} jail
 * @param {string} root
 * @param {string[]} leftOut
 * @param {Limits} limits
 */
export async function pack(jail, root, leftOut, limits) {
  const words = leftOut.map((path) => path ? `--exclude=./${path}` : "--no-recursion");
  const { output, failure } =
    await jail.script(PACK, [root, ...words], { maxBytes: limitOf(limits, "maxInputBytes") });
  if (failure) throw new SandboxArchiveError(`cannot archive the workspace: ${failure}`);
  return checked(jail, output, limits);
}

/**
 * @param {Jail} jail
 * @param {string} root
 * @param {sdk.WorkspaceArchiveData} data
 * @param {Limits} limits
 */
export async function unpack(jail, root, data, limits) {
  const input = [await checked(jail, data, limits)];
  const { failure } = await jail.script(REPLACE, [root], { input });
  if (failure) throw new SandboxArchiveError(`cannot restore the workspace: ${failure}`);
}
