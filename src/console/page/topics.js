// The list of topics, and one topic with its queues.

import { call } from './api.js';
import {
  card,
  count,
  duration,
  faint,
  field,
  figures,
  form,
  h,
  link,
  listControls,
  moment,
  pager,
  table,
} from './dom.js';

/** @typedef {{read_queues: number, write_queues: number, permission: number, message_type: string}} Settings */
/** @typedef {{queue: number, offsets: {start: number, end: number}, first_stored_at: number | null, last_stored_at: number | null}} Queue */
/**
 * @typedef {object} Report
 * @property {Settings} settings
 * @property {{retention: number | null, dedup_window: number | null}} policy
 * @property {number | null} rate_limit
 * @property {{messages: {minute: {per_second: number}}}} received
 * @property {Queue[]} queues
 */

/** @param {import('./dom.js').View} view */
export function topics(view) {
  const draw = async () => {
    /** @type {{total: number, rows: {name: string, settings: Settings, messages: number, received_per_second: number}[]}} */
    const { total, rows } = await call('topics', { ...view.query, broker: view.broker });
    const cells = rows.map(({ name, settings, messages, received_per_second }) => [
      link(view.to('topic', { topic: name }), name),
      settings.message_type.toLowerCase(),
      ...[Math.max(settings.read_queues, settings.write_queues), messages, received_per_second].map(count),
    ]);
    return [
      table(['Topic', 'Type', 'Queues ', 'Messages ', 'Received/s '], cells, 'There is no such topic.'),
      pager(view, 'topics', total),
    ];
  };
  return [h('h1', {}, 'Topics'), card('', listControls(view, 'topics', 'Messages'), view.live(draw, 5))];
}

/** @param {import('./dom.js').View} view */
export function topic(view) {
  const { broker, query, to, live } = view;
  const draw = async () => {
    /** @type {{report: Report, queues: number, groups: string[]}} */
    const { report, queues, groups } = await call('topic', { ...query, broker });
    const { settings, policy, rate_limit } = report;
    const rows = report.queues.map(({ queue, offsets, first_stored_at, last_stored_at }) => [
      ...[queue, offsets.start, offsets.end, offsets.end - offsets.start].map(count),
      ...[first_stored_at, last_stored_at].map(moment),
    ]);
    return [
      figures({
        'Received/s': count(report.received.messages.minute.per_second),
        Type: settings.message_type.toLowerCase(),
        Permission: ['none', 'write', 'read', 'read, write'][settings.permission >> 1],
        Retention: policy.retention ? duration(policy.retention) : "the broker's",
        'Dedup window': policy.dedup_window ? duration(policy.dedup_window) : 'none',
        'Limit/s': rate_limit ? count(rate_limit) : 'none',
      }),
      card(
        'Groups',
        groups.length
          ? h('div', { class: 'row' }, ...groups.map((group) => link(to('group', { group }), group)))
          : faint('No group has subscribed to it.'),
      ),
      card(
        'Queues',
        table(['Queue ', 'Start ', 'End ', 'Messages ', 'Oldest', 'Newest'], rows, 'There are no more.'),
        pager(view, 'topic', queues),
      ),
    ];
  };
  const links = [
    link(to('messages', { topic: query.topic }), 'Newest messages'),
    link(to('timers', { topic: query.topic }), 'Pending timers'),
  ];
  return [
    h('div', { class: 'row' }, h('h1', {}, query.topic), ...links),
    live(draw, 2),
    card('Send a test message', sending(view)),
  ];
}

/** @param {import('./dom.js').View} view */
function sending({ broker, query: { topic }, to }) {
  const fields = [
    h('label', {}, 'Body', h('textarea', { name: 'body', required: '' })),
    field('Tag', 'tag'),
    field('Keys', 'keys'),
  ];
  return form(fields, 'Send', async (draft) => {
    /** @type {{id: string, queue: number}} */
    const { id, queue } = await call('send', { broker, topic }, draft);
    return h('p', {}, 'Sent ', link(to('messages', { topic, key: id }), id), ` to queue ${queue}.`);
  });
}

/** @param {import('./dom.js').View} view */
export function timers({ broker, query: { topic }, live }) {
  const draw = async () => {
    /** @type {{soonest: {id: string, keys: string, due: number}[], is_partial: boolean}} */
    const { soonest, is_partial } = await call('timers', { broker, topic });
    const rows = soonest.map(({ id, keys, due }) => [moment(due), id, keys]);
    return [
      card(
        '',
        table(['Due', 'Id', 'Keys'], rows, 'No timer is pending.'),
        is_partial && faint('There may be later ones.'),
      ),
    ];
  };
  return [h('h1', {}, `Pending timers of ${topic}`), live(draw)];
}
