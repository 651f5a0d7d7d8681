// A sandbox's state as JSON. It holds none of the options, so it has no secret and no grant.
/** @import { Manifest, Snapshot } from "@openai/agents/sandbox" */
/** @import { TooljailSandboxState } from "./index.js" */
import { randomUUID } from "node:crypto";
import { SandboxConfigurationError, isEnvValueReference } from "@openai/agents/sandbox";
import {
  deserializeManifest, isRecord, isStringRecord, readStringArray,
  rehydratePersistedEnvironmentForRuntime, serializeManifestRecord,
  serializeRuntimeEnvironmentForPersistence,
} from "@openai/agents-core/sandbox/internal";

/**
 * @param {Manifest} manifest
 * @returns {Promise<TooljailSandboxState>}
 */
export async function newState(manifest) {
  const environment = await manifest.resolveEnvironment();
  return { key: randomUUID(), manifest, environment, commands: {}, nextCommand: 1,
    ephemeralPaths: [] };
}

/** @param {TooljailSandboxState} state */
export function ephemeralPaths(state) {
  return [...new Set([...state.ephemeralPaths, ...state.manifest.ephemeralPersistencePaths()])];
}

/** @param {TooljailSandboxState} state */
export function serializeState(state) {
  const { key, manifest, environment = {}, commands, nextCommand, snapshot = null } = state;
  return {
    key,
    manifest: serializeManifestRecord(manifest),
    environment: serializeRuntimeEnvironmentForPersistence(manifest, environment),
    commands: structuredClone(commands),
    nextCommand,
    ephemeralPaths: ephemeralPaths(state),
    snapshot,
  };
}

/** @param {unknown} command */
const isCommand = (command) => isRecord(command) && typeof command.id === "string" &&
  typeof command.terminal === "boolean" && Number.isSafeInteger(command.seenBytes);

/** @param {unknown} snapshot */
const isSnapshot = (snapshot) => isRecord(snapshot) && typeof snapshot.id === "string" &&
  (snapshot.type === "local" || snapshot.type === "remote");

/**
 * @param {Record<string, unknown>} record
 * @returns {Promise<TooljailSandboxState>}
 */
export async function deserializeState(record) {
  const { key, environment, commands, nextCommand, snapshot = null } = record;
  const valid = {
    key: typeof key === "string" && /^[0-9a-f-]{36}$/.test(key),
    manifest: isRecord(record.manifest),
    environment: isStringRecord(environment),
    commands: isRecord(commands) && Object.values(commands).every(isCommand),
    nextCommand: Number.isSafeInteger(nextCommand),
    snapshot: snapshot === null || isSnapshot(snapshot),
  };
  for (const [field, ok] of Object.entries(valid)) {
    if (!ok) throw new SandboxConfigurationError(`the sandbox's state has a bad ${field}`);
  }
  const manifest = deserializeManifest(/** @type {Record<string, unknown>} */ (record.manifest));
  const variables = await rehydratePersistedEnvironmentForRuntime(manifest,
    /** @type {Record<string, string>} */ (environment));
  // A run puts the current manifest's variables in, the ephemeral ones among them.
  for (const [name, value] of Object.entries(manifest.environment)) {
    if (value.ephemeral && !isEnvValueReference(value)) variables[name] = await value.resolve();
  }
  return /** @type {TooljailSandboxState} */ ({
    key, manifest, commands, nextCommand, snapshot: /** @type {Snapshot | null} */ (snapshot),
    environment: variables, ephemeralPaths: readStringArray(record.ephemeralPaths),
  });
}
