export { Client, run, session, stage, stream } from "./client.js";
export * from "./errors.js";
export { MAX } from "./request.js";
export { Secret } from "./secret.js";
