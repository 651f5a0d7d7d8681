// One listener for each AbortSignal, however many calls share it: Node warns of a leak above ten.

/** @type {WeakMap<AbortSignal, Set<() => void>>} */
const watchers = new WeakMap();

/** @this {AbortSignal} */
function notify() {
  for (const callback of watchers.get(this) ?? []) callback();
}

/**
 * @param {AbortSignal} signal
 * @param {() => void} callback
 */
export function watchAbort(signal, callback) {
  const callbacks = watchers.get(signal) ?? new Set();
  if (callbacks.size === 0) signal.addEventListener("abort", notify);
  callbacks.add(callback);
  watchers.set(signal, callbacks);
}

/**
 * @param {AbortSignal} signal
 * @param {() => void} callback
 */
export function unwatchAbort(signal, callback) {
  const callbacks = watchers.get(signal);
  callbacks?.delete(callback);
  if (!callbacks?.size) signal.removeEventListener("abort", notify);
}
