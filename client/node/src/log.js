// Questions to the receipt log, whose replies come in pages.
/** @import * as api from "./index.js" */
/** @import { Wire } from "./request.js" */
/** @import { Pool } from "./wire.js" */
import process from "node:process";
import { parseReceipt } from "./receipt.js";

/**
 * A Date becomes RFC 3339 on the wire, but an invalid one would become null, and select all.
 * @param {api.Selection} which
 * @returns {Wire}
 */
function selection(which) {
  for (const [name, value] of Object.entries(which)) {
    if (value instanceof Date && Number.isNaN(value.getTime())) {
      throw new RangeError(`${name} is an invalid date`);
    }
  }
  return { ...which };
}

/**
 * @param {Pool} pool
 * @param {api.ReceiptSelection} which
 */
export async function* loggedReceipts(pool, which) {
  const parameters = selection(which);
  for (;;) {
    const page = await pool.request("ReadReceipts", parameters);
    if (page.damagedBytes) {
      process.emitWarning(
        `skipped ${page.damagedBytes} damaged or missing bytes of the log: receipts may be lost`);
    }
    yield* page.receipts.map(parseReceipt);
    if (page.atEnd) return;
    parameters.cursor = page.cursor;
  }
}

/**
 * @param {Pool} pool
 * @param {api.UsageSelection} which
 * @returns {Promise<api.UsageReport>}
 */
export async function usageReport(pool, which) {
  const parameters = selection(which);
  const tenants = [];
  for (;;) {
    const page = await pool.request("GetUsage", parameters);
    const { keptSince = null, damagedBytes, cursor } = page;
    tenants.push(...page.tenants);
    parameters.cursor = cursor;
    if (cursor) continue;
    const reachesBack = !keptSince || Date.parse(keptSince) < new Date(which.since ?? 0).getTime();
    return { tenants, complete: reachesBack && !damagedBytes, keptSince };
  }
}
