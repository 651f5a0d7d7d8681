// Listeners on the host's loopback that lead to ports of the jail's.
/** @import { AddressInfo, Server, Socket } from "node:net" */
/** @import { Session } from "../index.js" */
import { once } from "node:events";
import { createServer } from "node:net";
import { SandboxExposedPortUnavailableError } from "@openai/agents/sandbox";

const HOST = "127.0.0.1";
const CONNECTIONS = 256; // for each port

export class Ports {
  #session;
  /** @type {Map<number, Promise<Server>>} */
  #servers = new Map();
  /** @type {Set<Socket>} */
  #sockets = new Set();
  #closed = false;

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
  }

  /** @param {number} port */
  async expose(port) {
    if (this.#closed) throw new SandboxExposedPortUnavailableError("the sandbox has ended");
    const listening = this.#servers.get(port) ?? this.#listen(port);
    this.#servers.set(port, listening);
    return { host: HOST, port: /** @type {AddressInfo} */ ((await listening).address()).port };
  }

  async close() {
    this.#closed = true;
    for (const server of await Promise.allSettled(this.#servers.values())) {
      if (server.status === "fulfilled") server.value.close();
    }
    for (const socket of this.#sockets) socket.destroy();
  }

  /** @param {number} port */
  async #listen(port) {
    const server = createServer({ allowHalfOpen: true }, (outer) => this.#forward(outer, port));
    server.maxConnections = CONNECTIONS;
    server.on("error", () => {}); // a connection that could not be accepted
    await once(server.listen(0, HOST).unref(), "listening").catch((error) => {
      this.#servers.delete(port);
      throw new SandboxExposedPortUnavailableError(`cannot listen: ${error.message}`, { port });
    });
    return server;
  }

  /**
   * @param {Socket} outer
   * @param {number} port
   */
  async #forward(outer, port) {
    this.#track(outer);
    const inner = await this.#session.connect(port).catch(() => undefined);
    if (!inner) return void outer.destroy();
    this.#track(inner);
    if (outer.destroyed) return void inner.destroy();
    inner.allowHalfOpen = true;
    inner.on("error", () => outer.destroy());
    outer.on("error", () => inner.destroy());
    outer.pipe(inner).pipe(outer);
  }

  /** @param {Socket} socket */
  #track(socket) {
    this.#sockets.add(socket);
    socket.on("error", () => {}).on("close", () => this.#sockets.delete(socket));
  }
}
