// A value that a jail may use and never read.
/** @import * as api from "./index.js" */

/** @implements {api.Secret} */
export class Secret {
  #value;

  /**
   * @param {string} name
   * @param {string} value
   * @param {readonly string[]} hosts
   */
  constructor(name, value, hosts = []) {
    if (typeof name !== "string" || typeof value !== "string") {
      throw new TypeError("a secret's name and value must be strings");
    }
    if (!Array.isArray(hosts)) throw new TypeError("a secret's hosts must be an array");
    // JSON cannot carry these, and its parser's complaint would quote the text around them.
    if (value.includes("\0") || /\p{Surrogate}/u.test(value)) {
      throw new TypeError("a secret's value must be UTF-8, without control characters");
    }
    this.name = name;
    this.hosts = [...hosts];
    this.#value = value;
  }

  /**
   * Not a getter, which inspect can be told to call.
   * @param {Secret} secret
   */
  static reveal(secret) {
    const { name, hosts } = secret;
    return { name, value: secret.#value, hosts: hosts.length ? hosts : undefined };
  }
}

/** @param {unknown} secrets */
export function secretList(secrets) {
  if (!Array.isArray(secrets) || !secrets.every((item) => item && typeof item === "object")) {
    throw new TypeError("secrets must be an array of Secret or of { name, value, hosts }");
  }
  return secrets.map((item) => {
    if (item instanceof Secret) return item;
    const { name, value, hosts, ...unknown } = item;
    if (Object.keys(unknown).length) throw new TypeError("a secret has only name, value and hosts");
    return new Secret(name, value, hosts);
  });
}

/** @param {Record<string, any>} parameters */
export function withValues(parameters) {
  if (!Array.isArray(parameters?.secrets)) return parameters;
  const secrets = parameters.secrets.map((item) =>
    item instanceof Secret ? Secret.reveal(item) : item);
  return { ...parameters, secrets };
}

/**
 * @template T
 * @param {Record<string, T>} variables
 * @param {Secret[]} secrets
 */
export function withoutSecrets(variables, secrets = []) {
  return Object.fromEntries(Object.entries(variables).filter(([variable]) =>
    !secrets.some(({ name }) => name === variable)));
}
