export { Client, run, session, stream } from "./client.js";
export * from "./errors.js";
export { MAX } from "./request.js";
