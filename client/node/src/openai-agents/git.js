// Repositories. As in the SDK's own clients, the host fetches them, so the jail needs no network.
/** @import { GitRepo } from "@openai/agents/sandbox" */
/** @import { Jail } from "./jail.js" */
/** @import { Plan } from "./plan.js" */
import { createReadStream } from "node:fs";
import { lstat, mkdtemp, realpath, rm } from "node:fs/promises";
import { join } from "node:path";
import {
  SandboxGitCloneError, SandboxGitCopyError, SandboxGitSubpathError,
} from "@openai/agents/sandbox";
import { isHostPathWithinRoot } from "@openai/agents-core/sandbox/internal";
import {
  formatSandboxProcessError, runSandboxProcess,
} from "@openai/agents-core/sandbox/internal/process";
import { assertOutOfReach } from "./folders.js";

const TIMEOUT_MS = 5 * 60_000;
const UNPACK = 'mkdir -p -- "$1"; cd -- "$1"; tar -xf - --no-same-owner --no-overwrite-dir';

/** @param {string} path */
async function* piecesOf(path) {
  yield* createReadStream(path, { highWaterMark: 1 << 20 });
}

/**
 * Runs programs until one fails, and gives its complaint.
 * @param {string} cwd
 * @param {string[][]} steps
 */
async function attempt(cwd, ...steps) {
  for (const [program, ...words] of steps) {
    const result = await runSandboxProcess(program, words, { cwd, timeoutMs: TIMEOUT_MS });
    if (result.status !== 0) return formatSandboxProcessError(result);
  }
  return "";
}

/**
 * @param {GitRepo} entry
 * @param {string} folder gets `clone`
 */
async function clone({ repo, host = "github.com", ref }, folder) {
  const url = /^git@|:\/\//.test(repo) ? repo : `https://${host}/${repo}.git`;
  const branch = ref ? [`--branch=${ref}`] : [];
  let failure = await attempt(folder, ["git", "clone", "--depth=1", ...branch, "--", url, "clone"]);
  if (failure && ref && /^[0-9a-f]{7,64}$/i.test(ref)) {
    const git = ["git", "-C", "clone"];
    failure = await attempt(folder, ["git", "init", "clone"],
      [...git, "remote", "add", "--", "origin", url],
      [...git, "fetch", "--depth=1", "--no-tags", "origin", ref],
      [...git, "checkout", "--detach", "FETCH_HEAD"]);
  }
  if (failure) throw new SandboxGitCloneError(`cannot clone the repository: ${failure}`, { ref });
  return realpath(join(folder, "clone"));
}

/**
 * @param {Jail} jail
 * @param {GitRepo} entry
 * @param {string} path in the jail
 * @param {Plan} plan
 */
export async function copyRepository(jail, entry, path, plan) {
  await assertOutOfReach(plan.baseDir, plan);
  const folder = await mkdtemp(join(plan.baseDir, "tooljail-git-"));
  try {
    const top = await clone(entry, folder);
    const { subpath = "" } = entry;
    const source = await realpath(join(top, subpath)).catch(() => undefined);
    if (!source || !isHostPathWithinRoot(top, source)) {
      throw new SandboxGitSubpathError(`${subpath} is not in the repository`, { subpath });
    }
    if ((await lstat(source)).isFile()) {
      return await jail.session.files.write(path, createReadStream(source));
    }
    const archive = join(folder, "clone.tar");
    const failure = await attempt(source, ["/bin/tar", "-cf", archive, "."]) ||
      (await jail.script(UNPACK, [path], { input: piecesOf(archive) })).failure;
    if (failure) throw new SandboxGitCopyError(`cannot copy the repository to ${path}: ${failure}`);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
