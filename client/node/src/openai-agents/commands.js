// The model's commands. They are detached: the supervisor keeps their output between polls, and
// another process can go on with them after a resume.
/** @import * as sdk from "@openai/agents/sandbox" */
/** @import { Process, Receipt } from "../index.js" */
/** @import { TooljailSandboxState } from "./index.js" */
/** @import { Jail } from "./jail.js" */
/** @typedef {TooljailSandboxState["commands"][number]} Command */
import { posix } from "node:path";
import { StringDecoder } from "node:string_decoder";
import {
  elapsedSeconds, formatExecResponse, truncateOutput,
} from "@openai/agents-core/sandbox/internal";
import { ConnectionLost, NoSuchCall, TooljailError } from "../errors.js";

const EXEC_YIELD_MS = 10_000;
const INPUT_YIELD_MS = 250;
const LEAST_YIELD_MS = 100; // for the kept output to arrive
const MOST_YIELD_MS = 2 ** 31 - 1;
const OUTPUT_CHARS = 1 << 20;
const TERMINAL = { rows: 24, columns: 80 };
const INTERRUPT = "\u0003";
// Only the jail can tell whether it has bash, since it may run in an image.
const EXEC_SHELL = '[ -x /bin/bash ] && exec /bin/bash "$@"; exec /bin/sh "$@"';
const SAVE_PATH = 'export _tj_path="$PATH"; ';
const RESTORE_PATH = 'PATH="$_tj_path:$PATH"; unset _tj_path; ';

/**
 * Debian's /etc/profile replaces PATH, which would lose the toolchains and the manifest's.
 * @param {sdk.ExecCommandArgs} args
 */
function argvFor({ cmd, shell, login = true }) {
  if (!login) return [...shell ? [shell] : ["/bin/sh", "-c", EXEC_SHELL, "sh"], "-c", cmd];
  if (!shell) return ["/bin/sh", "-c", SAVE_PATH + EXEC_SHELL, "sh", "-lc", RESTORE_PATH + cmd];
  if (!/^(ba|da|k|z)?sh$/.test(posix.basename(shell))) return [shell, "-lc", cmd];
  return ["/bin/sh", "-c", `${SAVE_PATH}exec "$@"`, "sh", shell, "-lc", RESTORE_PATH + cmd];
}

/** @param {Receipt} receipt */
export function statusOf({ exitCode, signal }) {
  return exitCode ?? (signal ? 128 + signal : 1);
}

/**
 * @param {string} text
 * @param {string[]} notes
 */
export function withNotes(text, notes) {
  const gap = notes.length && text && !text.endsWith("\n") ? "\n" : "";
  return text + gap + notes.join("\n");
}

/**
 * The SDK tells the model nothing of an error that is thrown, so a refusal becomes the answer.
 * @param {Promise<sdk.SandboxExecResult>} result
 */
export async function answer(result) {
  return formatExecResponse(await result.catch((error) => {
    if (!(error instanceof TooljailError)) throw error;
    return { output: `[tooljail] ${error.message}`, wallTimeSeconds: 0, exitCode: 125 };
  }));
}

/** The end of a text, with the SDK's own notice of what is left out. */
class Tail {
  #text = "";
  dropped = 0;

  /** @param {string} text */
  add(text) {
    this.#text += text;
    if (this.#text.length > 2 * OUTPUT_CHARS) this.#cut();
  }

  toString() {
    this.#cut();
    const notice = `[...${this.dropped} characters truncated from process output...]\n`;
    return (this.dropped ? notice : "") + this.#text;
  }

  #cut() {
    this.dropped += Math.max(0, this.#text.length - OUTPUT_CHARS);
    this.#text = this.#text.slice(-OUTPUT_CHARS);
  }
}

/** One command, and how far its output has been read. */
class Reader {
  #command;
  #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  /** @type {Promise<unknown>} */
  turn = Promise.resolve();

  /**
   * @param {Process} process
   * @param {Command} command
   */
  constructor(process, command) {
    this.process = process;
    this.#command = command;
  }

  /**
   * What is new, until the command ends or the time is up.
   * @param {number} milliseconds
   */
  async read(milliseconds) {
    const texts = { output: new Tail(), stdout: new Tail(), stderr: new Tail() };
    const stop = new AbortController();
    let timer;
    try {
      const call = await this.process.stream({ signal: stop.signal });
      timer = setTimeout(() => stop.abort(),
        Math.min(Math.max(milliseconds, LEAST_YIELD_MS), MOST_YIELD_MS));
      let position = 0;
      for await (const { stream, data, droppedBytes = 0 } of call) {
        position += droppedBytes + data.length;
        const fresh = position - this.#command.seenBytes;
        if (fresh <= 0) continue;
        this.#command.seenBytes = position;
        if (droppedBytes) texts.output.dropped += fresh;
        const text = this.#decoders[stream].write(data.subarray(-fresh));
        for (const tail of [texts.output, texts[stream]]) tail.add(text);
      }
      return { texts, receipt: await call.wait() };
    } catch (error) {
      if (stop.signal.aborted || error instanceof ConnectionLost) return { texts, receipt: null };
      if (!(error instanceof NoSuchCall)) throw error;
      const receipt = await this.process.wait(); // it never started, or its output is gone
      const bytes = (receipt.stdout.bytes ?? 0) + (receipt.stderr.bytes ?? 0);
      texts.output.dropped += Math.max(0, bytes - this.#command.seenBytes);
      return { texts, receipt };
    } finally {
      clearTimeout(timer);
    }
  }

  /** @param {string} chars */
  async type(chars) {
    const { terminal } = this.#command;
    if (!terminal && chars.includes(INTERRUPT)) await this.process.sendSignal("SIGINT");
    await this.process.write(terminal ? chars : chars.replaceAll(INTERRUPT, ""));
  }
}

export class Commands {
  #jail;
  #state;
  /** @type {Map<number, Reader>} */
  #readers = new Map();

  /**
   * @param {Jail} jail
   * @param {TooljailSandboxState} state
   */
  constructor(jail, state) {
    this.#jail = jail;
    this.#state = state;
    for (const [number, command] of Object.entries(state.commands)) {
      this.#readers.set(Number(number), new Reader(jail.session.attach(command.id), command));
    }
  }

  /** @param {sdk.ExecCommandArgs} args */
  async start(args) {
    const { workdir, tty = false, yieldTimeMs, maxOutputTokens } = args;
    const began = Date.now();
    const process = await this.#jail.session.spawn(argvFor(args), {
      cwd: workdir ? posix.resolve(this.#state.manifest.root, workdir) : undefined,
      env: this.#state.environment,
      terminal: tty ? TERMINAL : undefined,
      openInput: true,
    });
    const number = this.#state.nextCommand++;
    const command = { id: process.id, terminal: tty, seenBytes: 0 };
    this.#state.commands[number] = command;
    this.#readers.set(number, new Reader(process, command));
    return this.#poll(number, began, yieldTimeMs ?? EXEC_YIELD_MS, maxOutputTokens);
  }

  /** @param {sdk.WriteStdinArgs} args */
  async write({ sessionId, chars = "", yieldTimeMs, maxOutputTokens }) {
    /** @type {unknown} */
    let failure;
    // Not awaited: a tool that reads nothing must not hold the answer back.
    this.#readers.get(sessionId)?.type(chars).catch((error) => { failure = error; });
    const result =
      await this.#poll(sessionId, Date.now(), yieldTimeMs ?? INPUT_YIELD_MS, maxOutputTokens);
    if (!failure) return result;
    return { ...result, output: withNotes(result.output, [`write_stdin failed: ${failure}`]) };
  }

  /** Once the session has ended, records the receipts that no poll has brought. */
  async settle() {
    for (const [number, reader] of this.#readers) {
      const receipt = await reader.process.poll().catch((error) => {
        if (!(error instanceof NoSuchCall)) throw error;
      });
      if (this.#forget(number) && receipt) this.#jail.record(receipt);
    }
  }

  /** @param {number} number */
  #forget(number) {
    delete this.#state.commands[number];
    return this.#readers.delete(number);
  }

  /**
   * @param {number} number
   * @param {number} began
   * @param {number} milliseconds
   * @param {number | undefined} maxOutputTokens
   * @returns {Promise<sdk.SandboxExecResult>}
   */
  async #poll(number, began, milliseconds, maxOutputTokens) {
    const reader = this.#readers.get(number);
    if (!reader) {
      const output = `write_stdin failed: session not found: ${number}`;
      return { output, stdout: "", stderr: output, wallTimeSeconds: 0, exitCode: 1 };
    }
    const reading = reader.turn.then(() => reader.read(milliseconds));
    reader.turn = reading.catch(() => {});
    const { texts, receipt } = await reading;
    const notes = receipt && this.#forget(number) ? this.#jail.report(receipt) : [];
    const { text, originalTokenCount } = truncateOutput(`${texts.output}`, maxOutputTokens);
    return {
      output: withNotes(text, notes),
      stdout: `${texts.stdout}`,
      stderr: `${texts.stderr}`,
      wallTimeSeconds: elapsedSeconds(began),
      originalTokenCount,
      ...(receipt ? { exitCode: statusOf(receipt) } : { sessionId: number }),
    };
  }
}
