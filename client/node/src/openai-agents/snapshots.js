// Where archives are kept. The options choose the store, and a state gives only an id in it.
/** @import * as sdk from "@openai/agents/sandbox" */
/** @import { Plan } from "./plan.js" */
import { randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import {
  SandboxSnapshotNotRestorableError, SandboxSnapshotRestoreError, SandboxUnsupportedFeatureError,
} from "@openai/agents/sandbox";
import { assertOutOfReach } from "./folders.js";

/** @param {sdk.SnapshotSpec | undefined} spec */
export function checkSnapshotSpec(spec) {
  if (!spec || ["noop", "local"].includes(spec.type) || (spec.type === "remote" && spec.store)) {
    return;
  }
  throw new SandboxUnsupportedFeatureError(
    `a snapshot is "noop", "local", or "remote" with a store, and not this "${spec.type}"`);
}

/** @param {Plan} plan */
export const keepsSnapshots = ({ snapshot }) => Boolean(snapshot && snapshot.type !== "noop");

function defaultFolder() {
  const { OPENAI_AGENTS_SANDBOX_SNAPSHOT_DIR: chosen, XDG_STATE_HOME: home } = process.env;
  return chosen || join(home || join(homedir(), ".local/state"), "tooljail/snapshots");
}

/**
 * It holds one file for the sandbox, whatever id a state has.
 * @param {Plan} plan
 * @returns {Promise<sdk.RemoteSnapshotStore>}
 */
async function localStore(plan) {
  const folder = resolve(/** @type {string} */ (plan.snapshot?.baseDir ?? defaultFolder()));
  await assertOutOfReach(folder, plan);
  const path = join(folder, `tooljail-${plan.name}.tar`);
  return {
    async save({ data }) {
      await mkdir(folder, { recursive: true, mode: 0o700 });
      const draft = `${path}.${randomUUID()}`;
      try {
        await writeFile(draft, data, { mode: 0o600, flag: "wx" });
        await rename(draft, path);
      } finally {
        await rm(draft, { force: true });
      }
      return { id: plan.name };
    },
    load: async () => ({ data: await readFile(path) }),
    delete: () => rm(path, { force: true }),
  };
}

/**
 * @param {Plan} plan
 * @param {string} type
 */
async function storeOf(plan, type) {
  if (type === "local") return localStore(plan);
  if (plan.snapshot?.type === "remote") return /** @type {sdk.RemoteSnapshotSpec} */ (
    plan.snapshot).store;
  throw new SandboxSnapshotNotRestorableError("a remote snapshot needs the option `snapshot`");
}

/**
 * A remote id has the sandbox's name in it, unless the options give one.
 * @param {Plan} plan
 * @param {Uint8Array} data
 * @returns {Promise<sdk.Snapshot>}
 */
export async function saveSnapshot(plan, data) {
  const { type, id, metadata } = /** @type {sdk.RemoteSnapshotSpec} */ (plan.snapshot);
  const store = await storeOf(plan, type);
  return { ...await store.save({ id: id ?? `tooljail-${plan.name}`, data, metadata }), type };
}

/**
 * @param {Plan} plan
 * @param {sdk.Snapshot | null | undefined} snapshot
 */
export async function loadSnapshot(plan, snapshot) {
  if (!snapshot) {
    throw new SandboxSnapshotNotRestorableError("the workspace is gone, and has no snapshot");
  }
  const store = await storeOf(plan, snapshot.type);
  try {
    return (await store.load({ id: snapshot.id })).data;
  } catch (error) {
    throw new SandboxSnapshotRestoreError(
      `cannot load the snapshot (does the client have the same \`snapshot\` option?): ${error}`);
  }
}

/**
 * @param {Plan} plan
 * @param {sdk.Snapshot} snapshot
 */
export async function deleteSnapshot(plan, { type, id }) {
  await (await storeOf(plan, type)).delete?.({ id });
}
