// tests/system/clients/test_node_client.py provides a supervisor and a workspace.
import process from "node:process";
import { test as nodeTest } from "node:test";

const timeout = 30_000 * Number(process.env.TOOLJAIL_TEST_SLOW ?? 1);

export const workspace = process.env.TOOLJAIL_TEST_WORKSPACE;
export const test = (name, body) => nodeTest(name, { timeout }, body);

export async function readAll(pieces) {
  const all = [];
  for await (const piece of pieces) all.push(piece);
  return all;
}
