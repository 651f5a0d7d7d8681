// One sandbox, as the SDK sees it. index.d.ts describes the methods.
/** @import { Client, Receipt, Session } from "../index.js" */
/** @import { TooljailSandboxSession as Api, TooljailSandboxState } from "./index.js" */
/** @import { Plan } from "./plan.js" */
import {
  Manifest, SandboxConfigurationError, SandboxLifecycleError, normalizeExposedPort,
  recordExposedPortEndpoint, validateSandboxArchiveLimits,
} from "@openai/agents/sandbox";
import {
  mergeManifestDelta, withExclusiveSandboxManifestMutation,
} from "@openai/agents-core/sandbox/internal";
import { Ledger } from "../adapter.js";
import { NoSuchSession } from "../errors.js";
import { pack, unpack } from "./archive.js";
import { Commands, answer } from "./commands.js";
import { materialize } from "./entries.js";
import { FileEditor, directoryExists, listDir, readFile, viewImage } from "./files.js";
import { assertOutOfReach, hasTemporary, makeTemporary, removeTemporary } from "./folders.js";
import { Jail, findSession } from "./jail.js";
import { checkManifest, refuseRunAs, unsupported } from "./plan.js";
import { Ports } from "./ports.js";
import { runAction } from "./shell.js";
import { deleteSnapshot, keepsSnapshots, loadSnapshot, saveSnapshot } from "./snapshots.js";
import { ephemeralPaths } from "./state.js";

/** @implements {Api} */
export class Sandbox {
  #client;
  #plan;
  #ledger;
  #onClose;
  #archiveLimits;
  /** @type {{jail: Jail, commands: Commands, ports: Ports, ended: boolean} | undefined} */
  #parts;
  #closed = false;
  /** Set when another sandbox is about to be opened on its workspace. */
  handedOver = false;
  /** @type {Promise<unknown>} opening and closing take turns */
  #turn = Promise.resolve();
  #editor = new FileEditor(() => this.session.files, (path) => this.#resolve(path, true).path);

  /**
   * @param {TooljailSandboxState} state
   * @param {Plan} plan
   * @param {{client: Client, onReceipt: (receipt: Receipt) => void, onClose: () => void}} owner
   */
  constructor(state, plan, { client, onReceipt, onClose }) {
    this.state = state;
    this.#plan = plan;
    this.#client = client;
    this.#ledger = new Ledger(onReceipt);
    this.#onClose = onClose;
    this.#archiveLimits = plan.archiveLimits;
  }

  get session() {
    return this.#open.jail.session;
  }

  get receipts() {
    return this.#ledger.receipts;
  }

  /** @type {Api["shell"]} */
  shell = { run: (action) => runAction(this.#open.jail, action, this.state.environment) };

  /** Opens a new sandbox. */
  create() {
    return this.#inTurn(() => this.#openJail((jail) =>
      materialize(jail, this.state.manifest, this.state.manifest.extraPathGrants, this.#plan)));
  }

  start() {
    return this.#inTurn(async () => {
      if (this.#closed) throw new SandboxLifecycleError("the sandbox is closed");
      if (await this.running()) return;
      await this.#endJail();
      if (await this.#reattach()) return;
      const { temporary, session: { discard } } = this.#plan;
      if (!discard && (!temporary || await hasTemporary(temporary))) return this.#openJail();
      const data = await loadSnapshot(this.#plan, this.state.snapshot);
      await this.#openJail((jail) =>
        unpack(jail, this.state.manifest.root, data, this.#archiveLimits));
    });
  }

  async running() {
    if (!this.#parts || this.#parts.ended) return false;
    return this.session.info().then(({ state }) => state !== "closing", (error) => {
      if (error instanceof NoSuchSession) return false;
      throw error;
    });
  }

  stop() {
    return this.#inTurn(() => this.#endJail());
  }

  close() {
    return this.#inTurn(async () => {
      if (this.#closed) return;
      try {
        if (!this.#parts) await this.#reattach();
        await this.#endJail();
      } finally {
        // Not while a jail may still have the folder. Closing can then be tried again.
        if (this.#parts?.ended ?? !await findSession(this.#client, this.#plan)) {
          const { temporary } = this.#plan;
          if (temporary && !this.handedOver) await removeTemporary(temporary);
          this.#closed = true;
          this.#onClose();
        }
      }
    });
  }

  delete() {
    return this.close();
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }

  supportsPty() {
    return true;
  }

  /** @type {Api["exec"]} */
  async exec(args) {
    refuseRunAs(args.runAs);
    return this.#open.commands.start(args);
  }

  /** @type {Api["execCommand"]} */
  async execCommand(args) {
    return answer(this.exec(args));
  }

  /** @type {Api["writeStdin"]} */
  async writeStdin(args) {
    return answer(this.#open.commands.write(args));
  }

  /** @type {Api["createEditor"]} */
  createEditor(runAs) {
    refuseRunAs(runAs);
    return this.#editor;
  }

  /** @type {Api["viewImage"]} */
  async viewImage({ path, runAs }) {
    return viewImage(this.#filesAs(runAs), this.#resolve(path).path);
  }

  /** @type {Api["readFile"]} */
  async readFile({ path, runAs, maxBytes }) {
    return readFile(this.#filesAs(runAs), this.#resolve(path).path, maxBytes);
  }

  /** @type {Api["listDir"]} */
  async listDir({ path, runAs }) {
    return listDir(this.#filesAs(runAs), this.#resolve(path));
  }

  /** @type {Api["pathExists"]} */
  async pathExists(path, runAs) {
    return this.#filesAs(runAs).exists(this.#resolve(path).path);
  }

  /** @type {Api["directoryExists"]} */
  async directoryExists(path, runAs) {
    return directoryExists(this.#filesAs(runAs), this.#resolve(path).path);
  }

  /** @type {Api["materializeEntry"]} */
  async materializeEntry({ path, entry, runAs }) {
    const name = this.#resolve(path, true).workspaceRelativePath ??
      unsupported(`entries outside the workspace (${path})`);
    await this.applyManifest(new Manifest({ entries: { [name]: entry } }), runAs);
  }

  /** @type {Api["applyManifest"]} */
  async applyManifest(delta, runAs) {
    refuseRunAs(runAs);
    checkManifest(delta, this.#plan.session.secrets);
    await withExclusiveSandboxManifestMutation(this.state, async () => {
      const { root, extraPathGrants: grants } = this.state.manifest;
      for (const { path, readOnly } of delta.extraPathGrants) {
        if (!grants.some((grant) => grant.path === path && grant.readOnly === readOnly)) {
          unsupported(`changing the grants of an open sandbox (${path})`);
        }
      }
      const manifest = mergeManifestDelta(this.state.manifest, delta);
      const environment = await delta.resolveEnvironment();
      const added = new Manifest({ root, entries: delta.entries });
      await materialize(this.#open.jail, added, grants, this.#plan);
      this.state.environment = { ...this.state.environment, ...environment };
      this.state.manifest = manifest;
    });
  }

  async persistWorkspace() {
    return pack(this.#open.jail, this.state.manifest.root, ephemeralPaths(this.state),
      this.#archiveLimits);
  }

  /** @type {Api["hydrateWorkspace"]} */
  async hydrateWorkspace(data, { archiveLimits = this.#archiveLimits } = {}) {
    const { temporary, session: { stage, discard, workspace } } = this.#plan;
    const { root } = this.state.manifest;
    if (!temporary && !stage && !discard && (await this.session.files.list(root)).length) {
      throw new SandboxConfigurationError(`restoring would delete what ${workspace} holds: ` +
        "use an empty folder, a temporary workspace or a stage");
    }
    await unpack(this.#open.jail, root, data, archiveLimits);
  }

  /** @type {Api["setArchiveLimits"]} */
  setArchiveLimits(limits) {
    validateSandboxArchiveLimits(limits);
    this.#archiveLimits = limits;
  }

  /** Saves the workspace, if the options say where. */
  async saveSnapshot() {
    if (!keepsSnapshots(this.#plan) || this.#closed) return;
    if (!await this.running()) await this.start();
    const old = this.state.snapshot;
    const saved = await saveSnapshot(this.#plan, await this.persistWorkspace());
    this.state.snapshot = saved;
    if (old?.type === saved.type && old.id !== saved.id) await deleteSnapshot(this.#plan, old);
  }

  /** @type {Api["resolveExposedPort"]} */
  async resolveExposedPort(port) {
    normalizeExposedPort(port);
    if (this.#plan.exposedPorts?.includes(port) === false) {
      throw new SandboxConfigurationError(`port ${port} is not among exposedPorts`, { port });
    }
    return recordExposedPortEndpoint(this.state, await this.#open.ports.expose(port), port);
  }

  get #open() {
    if (!this.#parts) throw new SandboxLifecycleError("the sandbox has not been started");
    return this.#parts;
  }

  /** @param {string | undefined} runAs */
  #filesAs(runAs) {
    refuseRunAs(runAs);
    return this.session.files;
  }

  /** @param {string} path */
  #resolve(path, forWrite = false) {
    return this.#plan.paths.resolve(path, { forWrite });
  }

  /** @param {() => Promise<void>} action */
  #inTurn(action) {
    const done = this.#turn.then(action);
    this.#turn = done.catch(() => {});
    return done;
  }

  /** @param {Session} session */
  #adopt(session) {
    const jail = new Jail(session, (receipt) => this.#ledger.record(receipt));
    const commands = new Commands(jail, this.state);
    this.#parts = { jail, commands, ports: new Ports(session), ended: false };
    return jail;
  }

  /** A session that was opened with other options is ended, since it may have more than these. */
  async #reattach() {
    const found = await findSession(this.#client, this.#plan);
    if (!found?.usable) this.state.commands = {};
    if (!found) return false;
    this.#adopt(found.session);
    const { secrets } = this.#plan.session;
    if (!found.usable) await this.#endJail();
    else if (secrets?.length) await found.session.update({ secrets });
    return found.usable;
  }

  /** @param {(jail: Jail) => Promise<void>} [fill] for a workspace that has to be filled */
  async #openJail(fill) {
    const { temporary, baseDir, session } = this.#plan;
    if (temporary) await assertOutOfReach(baseDir, this.#plan);
    const made = temporary && !await hasTemporary(temporary);
    if (made) await makeTemporary(temporary);
    try {
      const jail = this.#adopt(await this.#client.session(session));
      await fill?.(jail);
    } catch (error) {
      await this.#endJail();
      if (made) await removeTemporary(temporary);
      throw error;
    }
  }

  async #endJail() {
    const parts = this.#parts;
    if (!parts || parts.ended) return;
    await parts.ports.close();
    delete this.state.exposedPorts;
    const receipt = await parts.jail.session.close().catch((error) => {
      if (!(error instanceof NoSuchSession)) throw error; // its receipt is no longer in the log
    });
    parts.ended = true;
    await parts.commands.settle();
    if (receipt) this.#ledger.record(receipt);
  }
}
