// The pieces that pages are built from. Text only ever becomes a text node.

import { encode } from './api.js';

/** @typedef {Node | string | false | null | undefined} Child */
/**
 * @typedef {object} View What a page is given.
 * @property {string} broker
 * @property {string[]} brokers
 * @property {Record<string, string>} query
 * @property {(page: string, query: import('./api.js').Query) => string} to A link that keeps the broker.
 * @property {(draw: () => Promise<Child[]>, seconds?: number) => HTMLElement} live Draws now, and then every so often.
 */

/** @template {Element} E @param {E} element @param {Record<string, string | number>} attributes @param {Child[]} children */
export function fill(element, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, string | number>} attributes @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} page @param {import('./api.js').Query} query */
export const address = (page, query) => `#${page}?${encode(query)}`;
/** @param {string} href @param {string} text */
export const link = (href, text) => h('a', { href }, text);
/** @param {string} text */
export const faint = (text) => h('p', { class: 'faint' }, text);
/** @param {string} text */
export const warning = (text) => h('p', { class: 'warning' }, text);
/** @param {unknown} error */
export const failure = (error) =>
  h('p', { class: 'error', role: 'alert' }, error instanceof Error ? error.message : String(error));
/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) =>
  h('section', { class: 'card' }, title && h('h2', {}, title), h('div', { class: 'stack' }, ...children));
/** @param {Child[]} children */
export const columns = (...children) => h('div', { class: 'columns' }, ...children);

/** @param {Record<string, string>} values */
export function figures(values) {
  const figure = (/** @type {string[]} */ [label, value]) =>
    h('div', { class: 'card' }, h('span', {}, label), h('b', {}, value));
  return h('div', { class: 'figures' }, ...Object.entries(values).map(figure));
}

/**
 * A heading that ends in a space is that of a column of numbers.
 * @param {string[]} headings @param {Child[][]} rows @param {string} otherwise
 */
export function table(headings, rows, otherwise) {
  if (rows.length === 0) return faint(otherwise);
  const row = (/** @type {'th' | 'td'} */ tag, /** @type {Child[]} */ cells) =>
    h('tr', {}, ...cells.map((cell, at) => h(tag, headings[at].endsWith(' ') ? { class: 'number' } : {}, cell)));
  return h('table', {}, h('thead', {}, row('th', headings)), h('tbody', {}, ...rows.map((cells) => row('td', cells))));
}

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h('table', { class: 'facts' }, ...pairs.map(([name, value]) => h('tr', {}, h('th', {}, name), h('td', {}, value))));

const ROWS_PER_PAGE = 100;

/** @param {View} view @param {string} name @param {number} total */
export function pager({ query, to }, name, total) {
  const [page, pages] = [Number(query.page ?? 0), Math.ceil(total / ROWS_PER_PAGE)];
  const step = (/** @type {number} */ other, /** @type {string} */ text) =>
    other >= 0 && other < pages && link(to(name, { ...query, page: other }), text);
  const place = faint(`Page ${page + 1} of ${pages}, ${count(total)} in all`);
  return (
    (pages > 1 || page > 0) && h('div', { class: 'row' }, place, step(page - 1, 'Previous'), step(page + 1, 'Next'))
  );
}

/** @param {string} label @param {string} name @param {Record<string, string>} attributes */
export const field = (label, name, attributes = {}) => h('label', {}, label, h('input', { name, ...attributes }));

/** @param {string} name @param {[string, string][]} options @param {string} [chosen] */
export const select = (name, options, chosen) =>
  h(
    'select',
    { name },
    ...options.map(([value, text]) => h('option', value === chosen ? { value, selected: '' } : { value }, text)),
  );

/**
 * Shows what `submit` returns or throws.
 * @param {Child[]} fields @param {string} verb @param {(values: Record<string, string>) => Promise<Child | void>} submit
 */
export function form(fields, verb, submit) {
  const [button, output] = [h('button', {}, verb), h('output')];
  const element = h('form', {}, ...fields, button, output);
  element.addEventListener('submit', async (event) => {
    event.preventDefault();
    button.disabled = true;
    const values = Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value)]));
    fill(output, {}, [(await submit(values).catch(failure)) ?? null]);
    button.disabled = false;
  });
  return element;
}

/** @param {View} view @param {string} page @param {string} counted */
export function listControls({ query, to }, page, counted) {
  const orders = select(
    'sort',
    [
      ['name', 'Name'],
      ['count', counted],
      ['rate', 'Rate'],
    ],
    query.sort,
  );
  const fields = [field('Name contains', 'filter', { value: query.filter ?? '' }), h('label', {}, 'Order by', orders)];
  return form(fields, 'Show', async (values) => void (location.hash = to(page, values)));
}

/** @param {string} question @param {string} verb @param {Child[]} details @returns {Promise<boolean>} */
export function confirm(question, verb, ...details) {
  const [yes, no] = [h('button', {}, verb), h('button', { class: 'quiet', autofocus: '' }, 'Cancel')];
  const dialog = h(
    'dialog',
    { class: 'card' },
    h('div', { class: 'stack' }, h('h2', {}, question), ...details, h('div', { class: 'row' }, yes, no)),
  );
  yes.onclick = () => dialog.close('yes');
  no.onclick = () => dialog.close();
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === 'yes');
    };
  });
}

/** @param {number} value */
export const count = (value) => value.toLocaleString('en', { maximumFractionDigits: value < 100 ? 1 : 0 });
/** @param {number | null} millis */
export const moment = (millis) => (millis ? new Date(millis).toLocaleString('sv') : '');

/** @param {number} value @param {[number, string][]} units */
function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${count(value / size)} ${unit}`;
}

/** @param {number} value */
export const bytes = (value) =>
  scaled(value, [
    [1, 'B'],
    [2 ** 10, 'KiB'],
    [2 ** 20, 'MiB'],
    [2 ** 30, 'GiB'],
    [2 ** 40, 'TiB'],
  ]);
/** @param {number} millis */
export const duration = (millis) =>
  scaled(millis, [
    [1e-3, 'µs'],
    [1, 'ms'],
    [1e3, 's'],
    [6e4, 'min'],
    [36e5, 'h'],
    [864e5, 'days'],
  ]);
