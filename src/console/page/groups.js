// The list of groups, and one group: who reads what, how far behind it is, and moving it.

import { call, callEach } from './api.js';
import { sum } from './charts.js';
import {
  card,
  columns,
  confirm,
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
  warning,
} from './dom.js';

/** @typedef {{start: number, end: number}} Range */
/** @typedef {{queue: number, offsets: Range, consumed: number, waiting_since: number | null, reader: string | null}} Progress */
/**
 * @typedef {object} Report
 * @property {[string, Record<string, string>][]} members
 * @property {Record<string, number>} lag
 * @property {string[]} warnings
 * @property {number} expired_unread
 * @property {number | null} rate_limit
 * @property {Range} dead_letters
 */

/** @param {import('./dom.js').View} view */
export function groups(view) {
  const draw = async () => {
    /** @type {{total: number, rows: {name: string, members: number, lag: number, warnings: number, delivered_per_second: number}[]}} */
    const { total, rows } = await call('groups', { ...view.query, broker: view.broker });
    const cells = rows.map(({ name, members, lag, warnings, delivered_per_second }) => [
      link(view.to('group', { group: name }), name),
      h(
        'span',
        { class: 'bad' },
        warnings > 0 && 'members disagree',
        members === 0 && lag > 0 && 'no member is online',
      ),
      ...[members, lag, delivered_per_second].map(count),
    ]);
    return [
      table(['Group', '', 'Members ', 'Lag ', 'Delivered/s '], cells, 'There is no such group.'),
      pager(view, 'groups', total),
    ];
  };
  return [h('h1', {}, 'Groups'), card('', listControls(view, 'groups', 'Lag'), view.live(draw, 5))];
}

/** @param {import('./dom.js').View} view */
export function group(view) {
  const { broker, query, to, live } = view;
  const draw = async () => {
    /** @type {{report: Report, queues: number, topics: {topic: string, delivered_per_second: number, queues: Progress[]}[]}} */
    const { report, queues, topics } = await call('group', { ...query, broker });
    const members = report.members.flatMap(([id, filters]) =>
      Object.entries(filters).map(([topic, filter]) => [id, topic, filter]),
    );
    const progress = topics.flatMap(({ topic, queues }) =>
      queues.map(({ queue, offsets, consumed, waiting_since, reader }) => [
        link(to('topic', { topic }), topic),
        count(queue),
        reader,
        ...[consumed, offsets.end, Math.max(0, offsets.end - consumed)].map(count),
        waiting_since ? duration(Math.max(0, Date.now() - waiting_since)) : '',
      ]),
    );
    return [
      ...report.warnings.map(warning),
      figures({
        Members: count(report.members.length),
        Lag: count(sum(Object.values(report.lag))),
        'Delivered/s': count(sum(topics.map((it) => it.delivered_per_second))),
        'Limit/s': report.rate_limit ? count(report.rate_limit) : 'none',
        'Dead letters': count(report.dead_letters.end - report.dead_letters.start),
        'Expired unread': count(report.expired_unread),
      }),
      card('Members', table(['Client', 'Topic', 'Filter'], members, 'No member is online.')),
      card(
        'Queues',
        table(
          ['Topic', 'Queue ', 'Read by', 'Consumed ', 'End ', 'Lag ', 'Oldest waits '],
          progress,
          'It has read no topic.',
        ),
        pager(view, 'group', queues),
      ),
    ];
  };
  const letters = link(to('messages', { topic: `%DLQ%${query.group}` }), 'See the newest');
  return [
    h('h1', {}, query.group),
    live(draw, 2),
    columns(card('Rewind', rewinding(view)), card('Dead letters', letters, redriving(view))),
  ];
}

/** @param {import('./dom.js').View} view */
function rewinding({ brokers, query: { group } }) {
  const anHourAgo = moment(Date.now() - 3_600_000).replace(' ', 'T');
  const fields = [
    field('To', 'time', { type: 'datetime-local', step: '1', required: '', value: anHourAgo }),
    field('Topic', 'topic', { placeholder: 'all' }),
  ];
  return form(fields, 'Preview', async (values) => {
    const query = { group, topic: values.topic.trim(), time: Math.max(0, new Date(values.time).getTime()) };
    /** @type {[string, {topic: string, delivered_again: number, skipped: number}[]][]} */
    const effects = await callEach(brokers, 'rewind-preview', query);
    const rows = effects.flatMap(([broker, each]) =>
      each.map((it) => [it.topic, broker, count(it.delivered_again), count(it.skipped)]),
    );
    if (rows.length === 0) return faint('The group reads no such topic.');
    const preview = table(['Topic', 'Broker', 'Delivered again ', 'Skipped '], rows, '');
    if (!(await confirm(`Move ${group} to ${moment(query.time)}?`, 'Rewind', preview)))
      return faint('Nothing was changed.');
    await callEach(brokers, 'rewind', query, {});
    return faint('The group has been moved.');
  });
}

/** @param {import('./dom.js').View} view */
function redriving({ brokers, query: { group } }) {
  return form([], 'Send them back', async () => {
    if (!(await confirm(`Give ${group} all its dead letters again?`, 'Redrive'))) return faint('Nothing was changed.');
    const counts = await callEach(brokers, 'redrive', { group }, {});
    return faint(`Sent back: ${count(sum(counts.map(([, sent]) => sent)))}`);
  });
}
