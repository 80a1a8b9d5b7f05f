// Calls to the broker, and the login that they carry.

const LOGIN = 'login';

export class Refusal extends Error {
  /** @param {number} status @param {string} remark */
  constructor(status, remark) {
    super(remark);
    this.status = status;
  }
}

/** @typedef {Record<string, string | number | undefined>} Query */

/** It is kept for this tab alone, and no cookie carries it. @param {string} user @param {string} secret */
export function logIn(user, secret) {
  sessionStorage.setItem(LOGIN, btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${secret}`))));
}

export function logOut() {
  sessionStorage.removeItem(LOGIN);
}

export function hasLogin() {
  return sessionStorage.getItem(LOGIN) !== null;
}

/** @param {Query} query */
export function encode(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== '');
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/**
 * With a `body`, the call changes something.
 * @param {string} name @param {Query} query @param {object} [body] @returns {Promise<any>}
 */
export async function call(name, query = {}, body) {
  const headers = new Headers({ 'x-pintle-console': '1' });
  if (hasLogin()) headers.set('authorization', `Basic ${sessionStorage.getItem(LOGIN)}`);
  const options = { method: body ? 'POST' : 'GET', headers, body: body && JSON.stringify(body) };
  const response = await fetch(`api/${name}?${encode(query)}`, options).catch(() => {
    throw new Refusal(0, 'The node does not answer.');
  });
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim());
  return response.json();
}

/**
 * Gives each broker's name with its answer, and leaves out those that lack the topic or the group.
 * @param {string[]} brokers @param {string} name @param {Query} query @param {object} [body]
 * @returns {Promise<[string, any][]>}
 */
export async function callEach(brokers, name, query, body) {
  const outcomes = await Promise.allSettled(brokers.map((broker) => call(name, { ...query, broker }, body)));
  const refusals = outcomes.flatMap((it) => (it.status === 'rejected' ? [it.reason] : []));
  const failure = refusals.find((it) => it.status !== 404 || refusals.length === brokers.length);
  if (failure) throw failure;
  return outcomes.flatMap((it, at) => (it.status === 'fulfilled' ? [[brokers[at], it.value]] : []));
}
