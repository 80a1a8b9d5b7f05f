// Finding messages, and what has become of each.

import { Refusal, callEach } from './api.js';
import { bytes, card, columns, count, facts, faint, field, form, h, link, moment, table } from './dom.js';

/** @typedef {{state: string, behind: number, members: number, deliveries: number, until: number, failures: number, at: number, doubt: string | null}} Fate */
/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string} offset_id
 * @property {string} broker
 * @property {string} topic
 * @property {number} queue
 * @property {number} offset
 * @property {number} stored_at
 * @property {Record<string, string>} properties
 * @property {string} [body]
 * @property {string} [body_base64]
 * @property {number} body_bytes
 * @property {Record<string, Fate>} groups
 */

const TRACES = 'RMQ_SYS_TRACE_TOPIC';

/** @type {Record<string, (fate: Fate) => string>} */
const FATES = {
  untracked: () => 'Unknown: its members each keep their own place',
  filtered: () => "Not wanted by the group's filter",
  before_start: () => 'Skipped: the group starts after it',
  waiting: (it) =>
    `${it.behind ? `Waiting behind ${count(it.behind)}` : 'Next in its queue'}${it.members ? ', or being handled' : ': no member is online'}`,
  leased: (it) => `In delivery ${it.deliveries}, leased until ${moment(it.until)}`,
  retry_due: (it) => `To be retried at ${moment(it.at)} (failures: ${it.failures})`,
  retrying: (it) => `Waiting in the retry queue (failures: ${it.failures})`,
  dead_letter: (it) => `A dead letter (failures: ${it.failures})`,
  consumed: ({ doubt }) =>
    `Consumed${doubt ? `, unless ${doubt === 'too_many_timers' ? 'a retry is among the later timers' : 'the group started after it'}` : ''}`,
};

/**
 * For each kind of entry that clients write: where its id, time and group are, and what it says.
 * @type {Map<string, [number, number, number, (fields: string[]) => string]>}
 */
const STEPS = new Map([
  ['Pub', [5, 1, 3, (it) => (it[13] === 'false' ? 'Failed to send' : `Sent in ${it[10]} ms`)]],
  ['SubBefore', [5, 1, 3, (it) => `Delivered (earlier attempts: ${it[6]})`]],
  ['SubAfter', [2, 7, 8, (it) => `${it[4] === 'true' ? 'Consumed' : 'Failed'} in ${it[3]} ms`]],
  ['EndTransaction', [5, 1, 3, (it) => `Verdict: ${it[11]}`]],
  ['Recall', [5, 1, 3, (it) => (it[6] === 'true' ? 'Recalled' : 'Failed to recall')]],
]);

/** @param {string[]} brokers @param {string} topic @param {string} [key] @returns {Promise<Message[]>} Newest first. */
async function find(brokers, topic, key) {
  const found = (await callEach(brokers, 'messages', { topic, key })).flatMap(([, messages]) => messages);
  return found.sort((one, other) => other.stored_at - one.stored_at);
}

/** @param {import('./dom.js').View} view */
export function messages(view) {
  const {
    brokers,
    query: { topic, key },
    to,
    live,
  } = view;
  const fields = [
    field('Topic', 'topic', { value: topic ?? '', required: '' }),
    field('Id or key', 'key', { value: key ?? '', placeholder: 'the newest' }),
  ];
  const search = form(
    fields,
    'Find',
    async (it) => void (location.hash = to('messages', { topic: it.topic.trim(), key: it.key.trim() })),
  );
  const draw = async () => {
    const found = await find(brokers, topic, key);
    if (!key) return [card('', list(view, found))];
    if (found.length === 0)
      return [
        card(
          '',
          faint(
            'No message has this id or key. One that waits for its time or its verdict is among the timers or the open transactions.',
          ),
        ),
      ];
    return Promise.all(found.map((message) => describe(view, message)));
  };
  return [h('h1', {}, 'Messages'), card('', search), topic && live(draw)];
}

/** @param {import('./dom.js').View} view @param {Message[]} found */
function list({ to }, found) {
  const rows = found.map(({ stored_at, topic, id, properties, body }) => [
    moment(stored_at),
    link(to('messages', { topic, key: id }), id),
    properties.TAGS,
    properties.KEYS,
    body?.slice(0, 80) ?? '(binary)',
  ]);
  return table(['Stored', 'Id', 'Tag', 'Keys', 'Body'], rows, 'The topic holds no message.');
}

/** @param {import('./dom.js').View} view @param {Message} message */
async function describe({ brokers, to }, message) {
  const { id, broker, queue, offset, body, body_base64, body_bytes } = message;
  const shown = body === undefined ? atob(body_base64 ?? '').length : new TextEncoder().encode(body).length;
  const size = `${bytes(body_bytes)}${body === undefined ? ', in Base64' : ''}${shown < body_bytes ? `, of which ${bytes(shown)} are shown` : ''}`;
  const fates = Object.entries(message.groups).map(([group, fate]) => [
    link(to('group', { group, broker }), group),
    FATES[fate.state](fate),
  ]);
  const details = facts([
    ['Place', `${broker}, queue ${queue}, offset ${offset}`],
    ['Stored', moment(message.stored_at)],
    ['Offset id', message.offset_id],
    ...Object.entries(message.properties),
    ['Body', size],
  ]);
  return card(
    id,
    columns(
      h('div', { class: 'stack' }, details, h('pre', {}, body ?? body_base64)),
      h(
        'div',
        {},
        h(
          'div',
          { class: 'stack' },
          table(['Group', 'State'], fates, 'No group has subscribed to its topic.'),
          await trace(brokers, id),
        ),
      ),
    ),
  );
}

/** @param {string[]} brokers @param {string} id */
async function trace(brokers, id) {
  try {
    const entries = (await find(brokers, TRACES, id)).flatMap(({ body }) => body?.split('\u0002') ?? []);
    const steps = entries.flatMap((entry) => {
      const fields = entry.split('\u0001');
      const [ids, time, group, explain] = STEPS.get(fields[0]) ?? [];
      return ids && time && group && explain && fields[ids]?.split(',').includes(id)
        ? [{ time: Number(fields[time]), group: fields[group], event: explain(fields) }]
        : [];
    });
    const rows = steps
      .sort((one, other) => one.time - other.time)
      .map(({ time, group, event }) => [moment(time), group, event]);
    return table(['Trace', 'Group', 'Event'], rows, 'No client has traced it.');
  } catch (error) {
    if (error instanceof Refusal) return faint(`No trace: ${error.message}`);
    throw error;
  }
}
