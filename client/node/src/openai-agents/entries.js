// Puts a manifest's entries into the workspace, through the jail.
/** @import { Entry, Manifest, SandboxPathGrant } from "@openai/agents/sandbox" */
/** @import { Jail } from "./jail.js" */
/** @import { Plan } from "./plan.js" */
import { SandboxArtifactError, permissionsForSandboxEntry } from "@openai/agents/sandbox";
import { copyRepository } from "./git.js";
import { copyLocal } from "./local.js";
import { unsupported } from "./plan.js";

const PATHS_AT_ONCE = 100;

// A protected path that was written has been moved aside by the time that this runs.
const FINISH = `while [ $# -gt 0 ]; do
  [ -e "$2" ] || { echo "$2 did not stay" >&2; exit 1; }
  [ -z "$1" ] || chmod -- "$1" "$2"
  shift 2
done`;

/** @param {Entry} entry */
const modeOf = (entry) => permissionsForSandboxEntry(entry.permissions).toMode() & 0o1777;

/**
 * @param {Jail} jail
 * @param {Manifest} manifest
 * @param {SandboxPathGrant[]} grants where local sources may lie
 * @param {Plan} plan
 */
export async function materialize(jail, manifest, grants, plan) {
  const { files } = jail.session;
  const entries = [...manifest.iterEntries()]
    .sort((left, right) => left.absolutePath.length - right.absolutePath.length);
  for (const { absolutePath: path, entry } of entries) {
    if (entry.type === "dir") await files.makeFolder(path);
    else if (entry.type === "file") await files.write(path, entry.content, { mode: modeOf(entry) });
    else if (entry.type === "git_repo") await copyRepository(jail, entry, path, plan);
    else if (entry.type === "local_file" || entry.type === "local_dir") {
      await copyLocal(files, entry, path, grants);
    } else unsupported(`entries of type ${entry.type}`);
  }
  // Inner ones first, since a folder's mode may close it.
  const words = entries.reverse().flatMap(({ absolutePath, entry }) =>
    [entry.permissions === undefined ? "" : modeOf(entry).toString(8), absolutePath]);
  while (words.length) {
    const { failure } = await jail.script(FINISH, words.splice(0, 2 * PATHS_AT_ONCE));
    if (failure) throw new SandboxArtifactError(`cannot apply the manifest: ${failure}`);
  }
}
