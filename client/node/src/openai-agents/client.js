// The SDK's way in. index.d.ts describes the methods.
/** @import * as api from "./index.js" */
/** @import { Plan } from "./plan.js" */
/** @typedef {api.TooljailSandboxClient} Api */
import {
  Manifest, SandboxConfigurationError, normalizeSandboxClientCreateArgs,
} from "@openai/agents/sandbox";
import { Ledger } from "../adapter.js";
import { Client } from "../client.js";
import { planFor, splitOptions } from "./plan.js";
import { Sandbox } from "./sandbox.js";
import { deleteSnapshot, keepsSnapshots } from "./snapshots.js";
import { deserializeState, newState, serializeState } from "./state.js";

/** @param {Record<string, unknown>} options */
const given = (options = {}) =>
  Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));

/** @implements {Api} */
export class TooljailSandboxClient {
  backendId = "tooljail";
  #client;
  #options;
  #ledger;
  /** @type {Map<string, {sandbox: Sandbox, plan: Plan}>} by their states' keys */
  #live = new Map();
  /** What the program's own manifests have granted. A state can have no more. */
  #trusted = { read: new Set(), write: new Set() };

  /** @param {api.TooljailSandboxClientOptions} options */
  constructor({ client, socket, onReceipt, ...options } = {}) {
    if (client && socket) throw new TypeError("give client or socket, not both");
    splitOptions(options);
    this.#client = client ?? new Client({ socket });
    this.#options = options;
    this.#ledger = new Ledger(onReceipt);
  }

  get receipts() {
    return this.#ledger.receipts;
  }

  get sandboxes() {
    return [...this.#live.values()].map(({ sandbox }) => sandbox);
  }

  /** @type {Api["create"]} */
  async create(args, manifestOptions) {
    const { manifest, options, snapshot, archiveLimits } =
      normalizeSandboxClientCreateArgs(args, manifestOptions);
    const all = this.#with({ ...options, ...given({ snapshot, archiveLimits }) });
    const hasManifest = args instanceof Manifest || args?.manifest;
    const state = await newState(hasManifest ? manifest : new Manifest({ root: all.workspaceAt }));
    const plan = planFor(all, state);
    const sandbox = this.#sandbox(state, plan);
    await sandbox.create();
    this.#trust(manifest);
    this.#live.set(state.key, { sandbox, plan });
    return sandbox;
  }

  /** @type {Api["resume"]} */
  async resume(state, { clientOptions, archiveLimits } = {}) {
    const all = this.#with({ ...clientOptions, ...given({ archiveLimits }) });
    this.#checkGrants(state.manifest, all);
    const plan = planFor(all, state);
    const known = this.#live.get(state.key);
    if (known?.plan.digest === plan.digest) {
      const { manifest, environment } = state;
      Object.assign(known.sandbox.state, { manifest, environment });
      await known.sandbox.start();
      return known.sandbox;
    }
    if (known && known.plan.temporary === plan.temporary) {
      known.sandbox.handedOver = true;
      await known.sandbox.close();
    }
    const sandbox = this.#sandbox(
      { ...state, commands: structuredClone(state.commands), exposedPorts: undefined }, plan);
    await sandbox.start();
    this.#live.set(state.key, { sandbox, plan });
    return sandbox;
  }

  /** @type {Api["delete"]} */
  async delete(state) {
    const known = this.#live.get(state.key);
    const plan = known?.plan ?? planFor(this.#options, state);
    await (known?.sandbox ?? this.#sandbox(state, plan)).close();
    if (state.snapshot) await deleteSnapshot(plan, state.snapshot);
  }

  /** @type {Api["serializeSessionState"]} */
  async serializeSessionState(state) {
    const sandbox = this.#live.get(state.key)?.sandbox;
    await sandbox?.saveSnapshot();
    return serializeState(sandbox?.state ?? state);
  }

  /** @type {Api["deserializeSessionState"]} */
  deserializeSessionState(record) {
    return deserializeState(record);
  }

  /** @type {Api["canPersistOwnedSessionState"]} */
  canPersistOwnedSessionState(state) {
    const plan = this.#live.get(state.key)?.plan ?? planFor(this.#options, state);
    return keepsSnapshots(plan) || !(plan.temporary || plan.session.discard);
  }

  /** @type {Api["resolveTrustedManifestForResume"]} */
  resolveTrustedManifestForResume(manifest) {
    this.#trust(manifest);
    return manifest;
  }

  /** @type {Api["canReusePreservedOwnedSession"]} */
  async canReusePreservedOwnedSession(state, { clientOptions, revalidateManifestEntries } = {}) {
    const { digest, temporary } = planFor(this.#with(clientOptions), state);
    const known = this.#live.get(state.key);
    if (known?.plan.digest === digest) {
      // The run goes on. It calls an approved tool before `start`, and the jail may have idled out.
      if (revalidateManifestEntries) await known.sandbox.start();
      return true;
    }
    // The run now closes it, and resumes its state with the new options.
    if (known) known.sandbox.handedOver = known.plan.temporary === temporary;
    return false;
  }

  /**
   * @param {api.TooljailSandboxOptions} [options]
   * @returns {api.TooljailSandboxOptions}
   */
  #with(options) {
    return { ...this.#options, ...given(options) };
  }

  /** @param {Manifest} manifest */
  #trust({ extraPathGrants }) {
    for (const { path, readOnly } of extraPathGrants) {
      this.#trusted[readOnly ? "read" : "write"].add(path);
    }
  }

  /**
   * @param {Manifest} manifest
   * @param {api.TooljailSandboxOptions} options
   */
  #checkGrants({ extraPathGrants }, { read = [], write = [] }) {
    const writable = [...write, ...this.#trusted.write];
    const readable = [...writable, ...read, ...this.#trusted.read];
    for (const { path, readOnly } of extraPathGrants) {
      if ((readOnly ? readable : writable).includes(path)) continue;
      throw new SandboxConfigurationError(`the state grants ${path}, which this client does not: ` +
        `resume through a run that has the manifest, or add it to ${readOnly ? "read" : "write"}`);
    }
  }

  /**
   * @param {api.TooljailSandboxState} state
   * @param {Plan} plan
   */
  #sandbox(state, plan) {
    /** @type {Sandbox} */
    const sandbox = new Sandbox(state, plan, {
      client: this.#client,
      onReceipt: (receipt) => this.#ledger.record(receipt),
      onClose: () => {
        if (this.#live.get(state.key)?.sandbox === sandbox) this.#live.delete(state.key);
      },
    });
    return sandbox;
  }
}
