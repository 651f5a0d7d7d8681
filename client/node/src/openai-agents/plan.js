// From the options and the manifest to the session that a sandbox needs.
/** @import { Manifest } from "@openai/agents/sandbox" */
/** @import { TooljailSandboxOptions, TooljailSandboxState } from "./index.js" */
/** @typedef {ReturnType<typeof planFor>} Plan */
import { createHash, createHmac } from "node:crypto";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import {
  SandboxConfigurationError, SandboxUnsupportedFeatureError, WorkspacePathPolicy, isMount,
  normalizeExposedPort, validateSandboxArchiveLimits,
} from "@openai/agents/sandbox";
import { stableJsonStringify } from "@openai/agents-core/sandbox/internal";
import { sessionParameters } from "../request.js";
import { secretList } from "../secret.js";
import { checkSnapshotSpec } from "./snapshots.js";

export const NAME_LABEL = "openai-agents.sandbox";
export const DIGEST_LABEL = "openai-agents.options";

/**
 * @param {string} feature
 * @returns {never}
 */
export function unsupported(feature) {
  throw new SandboxUnsupportedFeatureError(`tooljail does not support ${feature}`,
    { provider: "tooljail", feature });
}

/** @param {string | undefined} runAs */
export function refuseRunAs(runAs) {
  if (runAs) unsupported(`runAs (${runAs}): a jail has one user`);
}

/**
 * @param {Manifest} manifest
 * @param {readonly {name: string}[]} [secrets]
 */
export function checkManifest(manifest, secrets) {
  if (manifest.users.length || manifest.groups.length) {
    unsupported("users, groups or runAs: a jail has one user");
  }
  for (const { path, hostPath = path } of manifest.extraPathGrants) {
    if (hostPath !== path) unsupported(`a grant's hostPath (${path}): grants keep their host path`);
  }
  for (const { logicalPath, entry } of manifest.iterEntries()) {
    if (isMount(entry)) unsupported(`mounts (${logicalPath}): use extraPathGrants or localDir`);
    if (entry.group !== undefined) unsupported(`an entry's group (${logicalPath})`);
  }
  const secret = secrets?.find(({ name }) => Object.hasOwn(manifest.environment, name));
  if (secret) {
    throw new SandboxConfigurationError(
      `${secret.name} is a secret, so the manifest's environment must not have it`);
  }
}

/**
 * Checks the options, and parts the session's from the adapter's own.
 * @param {TooljailSandboxOptions} options
 */
export function splitOptions({ workspaceBaseDir, exposedPorts, snapshot, archiveLimits, ...rest }) {
  sessionParameters(rest);
  if (rest.stage != null && rest.workspace == null) {
    throw new TypeError("stage needs workspace: a temporary one is removed before any commit");
  }
  checkSnapshotSpec(snapshot);
  validateSandboxArchiveLimits(archiveLimits);
  return {
    session: {
      ...rest,
      workspace: rest.workspace && resolve(rest.workspace),
      secrets: rest.secrets && secretList(rest.secrets),
    },
    baseDir: resolve(workspaceBaseDir ?? tmpdir()),
    exposedPorts: exposedPorts?.map(normalizeExposedPort),
    snapshot: snapshot ?? (rest.workspace == null ? { type: "local" } : undefined),
    archiveLimits,
  };
}

/**
 * Where the file tools go: the workspace, and the grants that have an absolute path.
 * @param {{workspaceAt: string, read: string[], write: string[]}} session
 */
function pathPolicy({ workspaceAt, read, write }) {
  const extraPathGrants = [...write, ...read].filter((path) => /^\/[^\\]+$/.test(path))
    .map((path) => ({ path: resolve(path), readOnly: !write.includes(path) }));
  return new WorkspacePathPolicy({ root: workspaceAt, extraPathGrants });
}

/**
 * A state names no session and no path: both follow from its key, which they do not give away.
 * @param {TooljailSandboxOptions} options
 * @param {Pick<TooljailSandboxState, "key" | "manifest">} state
 */
export function planFor(options, { key, manifest }) {
  const { session: given, ...own } = splitOptions(options);
  checkManifest(manifest, given.secrets);
  if ((given.workspaceAt ?? manifest.root) !== manifest.root) {
    throw new SandboxConfigurationError(
      `workspaceAt is ${given.workspaceAt}, but the manifest's root is ${manifest.root}`);
  }
  const name = createHash("sha256").update(JSON.stringify([key, given.tenant ?? "default"]))
    .digest("hex").slice(0, 32);
  const temporary = given.workspace == null ? join(own.baseDir, `tooljail-${name}`) : undefined;
  const granted = (/** @type {boolean} */ readOnly) =>
    manifest.extraPathGrants.filter((grant) => grant.readOnly === readOnly).map(({ path }) => path);
  const write = [...given.write ?? [], ...granted(false)];
  const onlyJailsOpenIt = temporary && write.length === 0 && !given.home;
  const session = {
    ...given,
    workspace: given.workspace ?? `${temporary}/workspace`,
    workspaceAt: manifest.root,
    policy: given.policy ?? (onlyJailsOpenIt ? "agent" : undefined),
    read: [...given.read ?? [], ...granted(true)],
    write,
  };
  const digest = createHmac("sha256", key).update(stableJsonStringify(JSON.parse(JSON.stringify(
    { ...session, id: undefined, labels: undefined, signal: undefined })))).digest("hex");
  session.labels = { ...given.labels, [NAME_LABEL]: name, [DIGEST_LABEL]: digest };
  return { ...own, name, digest, temporary, session, paths: pathPolicy(session) };
}
