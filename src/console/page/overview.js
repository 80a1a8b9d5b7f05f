// One broker's rates, latencies and resources.

import { call } from './api.js';
import { SECONDS_SHOWN, histogram, lines, percentile } from './charts.js';
import {
  bytes,
  card,
  columns,
  count,
  duration,
  facts,
  faint,
  figures,
  h,
  link,
  moment,
  table,
  warning,
} from './dom.js';

/** @typedef {'send' | 'flush' | 'pull'} Kind */
/** @typedef {{messages: {total: number}, bytes: {total: number}}} Traffic */
/** @typedef {{count: number, p50: number, p99: number, p999: number}} Percentiles */
/**
 * @typedef {object} Overview
 * @property {string} version
 * @property {number} started_at
 * @property {number} topics
 * @property {number} groups
 * @property {Traffic} received
 * @property {Traffic} delivered
 * @property {Percentiles} send_micros
 * @property {Percentiles} flush_micros
 * @property {Percentiles} pull_micros
 * @property {number} stored_bytes
 * @property {number} disk_bytes
 * @property {number} disk_free_bytes
 * @property {number} pending_timers
 * @property {number} open_transactions
 * @property {string[]} alerts
 */
/**
 * @typedef {object} Reading Its counts are since the broker's start.
 * @property {number} now
 * @property {Overview} overview
 * @property {number[]} busy_millis
 * @property {number} memory_bytes
 * @property {number} memory_budget
 * @property {number[]} bounds_millis
 * @property {Record<Kind, number[]>} bands
 */

/** @type {Kind[]} */
const KINDS = ['send', 'flush', 'pull'];
const compact = new Intl.NumberFormat('en', { notation: 'compact' }).format;

/** @param {import('./dom.js').View} view */
export function overview({ broker, live, to }) {
  /** @type {Reading[]} */
  let readings = [];
  const draw = async () => {
    /** @type {Reading} */
    const last = await call('overview', { broker });
    const isComparable = (/** @type {Reading} */ it) =>
      it.overview.started_at === last.overview.started_at && it.now < last.now;
    readings = [...readings.filter((it) => isComparable(it) && last.now - it.now <= SECONDS_SHOWN * 1000), last];
    const it = last.overview;
    const rate = changes(readings);
    const [received, delivered] = [
      rate((of) => of.overview.received.messages.total),
      rate((of) => of.overview.delivered.messages.total),
    ];
    const times = readings.slice(1).map((reading) => reading.now);
    return [
      ...it.alerts.map(warning),
      figures({
        'Received/s': count(received.at(-1) ?? 0),
        'Delivered/s': count(delivered.at(-1) ?? 0),
        Stored: bytes(it.stored_bytes),
        Topics: count(it.topics),
        Groups: count(it.groups),
        'Pending timers': count(it.pending_timers),
        'Open transactions': count(it.open_transactions),
      }),
      columns(
        card('Messages a second', lines(times, { received, delivered }, compact)),
        card(
          'Latency, 99th percentile',
          lines(times, Object.fromEntries(KINDS.map((kind) => [kind, tails(readings, kind)])), duration),
        ),
        card(
          'Resources',
          resources(
            last,
            last.busy_millis.map((_, core) => (rate((of) => of.busy_millis[core]).at(-1) ?? 0) / 1000),
          ),
        ),
      ),
      columns(...KINDS.map((kind, number) => latencyCard(last, kind, number))),
      it.open_transactions > 0 && link(to('transactions', {}), 'See the open transactions'),
      faint(`pintle ${it.version}, up for ${duration(last.now - it.started_at)}`),
    ];
  };
  return [live(draw, 1)];
}

/** How fast a count grew, a second, between each reading and the next. @param {Reading[]} readings */
const changes = (readings) => (/** @type {(reading: Reading) => number} */ total) =>
  readings
    .slice(1)
    .map((reading, at) => ((total(reading) - total(readings[at])) * 1000) / (reading.now - readings[at].now));

/** @param {Reading[]} readings @param {Kind} kind */
function tails(readings, kind) {
  return readings.slice(1).map((reading, at) => {
    const added = reading.bands[kind].map((total, band) => total - readings[at].bands[kind][band]);
    return percentile(added, reading.bounds_millis, 0.99);
  });
}

/** @param {Reading} reading @param {Kind} kind @param {number} number */
function latencyCard(reading, kind, number) {
  const { count: total, p50, p99, p999 } = reading.overview[`${kind}_micros`];
  const [median, tail, farTail] = [p50, p99, p999].map((micros) => duration(micros / 1000));
  const title = `${{ send: 'Sends', flush: 'Flushes', pull: 'Pulls' }[kind]} since the start`;
  return card(
    title,
    histogram(reading.bands[kind], reading.bounds_millis, number),
    total > 0 && faint(`p50 ${median}, p99 ${tail}, p99.9 ${farTail}`),
  );
}

/** @param {Reading} reading @param {number[]} loads */
function resources({ overview: it, memory_bytes, memory_budget }, loads) {
  const gauge = (/** @type {number} */ value, /** @type {string} */ text) =>
    h('div', {}, text, h('meter', { value, high: 0.9, optimum: 0 }));
  return facts([
    ['Memory', gauge(memory_bytes / memory_budget, `${bytes(memory_bytes)} of ${bytes(memory_budget)}`)],
    [
      'Disk',
      gauge(1 - it.disk_free_bytes / it.disk_bytes, `${bytes(it.disk_free_bytes)} free of ${bytes(it.disk_bytes)}`),
    ],
    ...loads.map(
      (load, core) => /** @type {[string, Node]} */ ([`Core ${core}`, gauge(load, `${Math.round(100 * load)}% busy`)]),
    ),
  ]);
}

/** @param {import('./dom.js').View} view */
export function transactions({ broker, live }) {
  const draw = async () => {
    /** @type {{id: string, topic: string, producer_group: string, keys: string, stored_at: number, checks: number, is_exhausted: boolean}[]} */
    const open = await call('transactions', { broker });
    const rows = open.map((it) => [
      it.id,
      it.topic,
      it.producer_group,
      it.keys,
      moment(it.stored_at),
      `${it.checks}${it.is_exhausted ? ', and no more' : ''}`,
    ]);
    return [
      card('', table(['Id', 'Topic', 'Producer group', 'Keys', 'Since', 'Checks '], rows, 'No transaction is open.')),
    ];
  };
  return [h('h1', {}, 'Open transactions'), live(draw, 5)];
}
