// Each type of message, from the producer to a simple consumer.
import assert from 'node:assert/strict';
import { randomBytes, randomUUID } from 'node:crypto';
import { FilterExpression } from 'rocketmq-client-nodejs';
import definitions from 'rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb.js';
import {
  LONG_LEASE,
  bodies,
  create,
  differs,
  eventually,
  message,
  pintleScenario,
  receive,
  scenario,
  stage,
} from './fixture.js';

const { Code, FilterType, TransactionResolution } = definitions;

/** A producer whose checker gives the verdict that a message's body names. */
async function transactional(clients, checked = new Set()) {
  const topic = await create('--type TRANSACTION --queues 1');
  const check = async (view) => checked.add(`${view.body}`) && TransactionResolution[view.body];
  const producer = await clients.producer({ topic, checker: { check } });
  const begin = async (body) => {
    const transaction = producer.beginTransaction();
    await producer.send(message(topic, body), transaction);
    return transaction;
  };
  return { begin, consumer: await clients.simple(topic) };
}

export function messageScenarios() {
  scenario('every field arrives', async (clients) => {
    const topic = await create();
    const fields = { tag: '标签', keys: ['first', 'ключ'], properties: new Map([['città', 'Zürich 🚲']]) };
    const { messageId } = await clients.send(message(topic, '身体', fields));
    const [got] = await receive(await clients.simple(topic));
    const expected = message(topic, '身体', { ...fields, messageId, deliveryAttempt: 1 });
    assert.deepEqual({ ...got }, { ...got, ...expected });
    assert(!got.corrupted);
  });

  pintleScenario('a first program needs no admin step', async (clients) => {
    const topic = `grpc-first-${randomUUID()}`;
    await clients.send(message(topic, 'hello'));
    assert.deepEqual(bodies(await receive(await clients.simple(topic))), ['hello']);
  });

  scenario('a large body arrives intact', async (clients) => {
    const [topic, body] = [await create(), randomBytes(4_000_000)];
    await clients.send({ topic, body });
    const [got] = await receive(await clients.simple(topic));
    assert(got.body.equals(body) && !got.corrupted);
  });

  // The client takes no more than 4 MiB in one frame, which is one message.
  scenario('large bodies arrive together', async (clients) => {
    const topic = await create('--queues 1');
    await clients.send(...Array(3).fill({ topic, body: randomBytes(2_000_000) }));
    const got = await receive(await clients.simple(topic), 3);
    assert.deepEqual(
      got.map((each) => each.offset),
      [0, 1, 2],
    );
  });

  // Apache passes it on as zlib but calls it gzip, which this client cannot read.
  pintleScenario('a compressed remoting message is readable', async (clients) => {
    const [topic, body] = [await create(), 'compressible '.repeat(1000)];
    await stage('send-compressed', topic, body);
    assert.deepEqual(bodies(await receive(await clients.simple(topic))), [body]);
  });

  scenario('tag and SQL filters', async (clients) => {
    const topic = await create('--queues 1');
    const numbered = (tag, n) => message(topic, tag, { tag, properties: new Map([['n', `${n}`]]) });
    await clients.send(...['red', 'green', 'blue'].map(numbered));
    const byTag = await clients.simple(topic, { filter: 'red || blue' });
    const bySql = await clients.simple(await create(), {
      topic,
      filter: new FilterExpression('n > 0', FilterType.SQL),
    });
    assert.deepEqual(bodies(await receive(byTag, 2)), ['red', 'blue']);
    assert.deepEqual(bodies(await receive(bySql, 2)), ['green', 'blue']);
  });

  scenario('bad messages are refused', async (clients) => {
    const reserved = message(await create(), 'x', { properties: new Map([['UNIQ_KEY', 'x']]) });
    await assert.rejects(clients.send(reserved), { code: Code.ILLEGAL_MESSAGE_PROPERTY_KEY });
    await assert.rejects(clients.send(message(await create('--type FIFO'), 'normal')), /type/i);
  });

  scenario('a delayed message is never early and a recalled one never comes', async (clients) => {
    const topic = await create('--type DELAY');
    const consumer = await clients.simple(topic);
    await clients.send(message(topic, 'connects the producer', { delay: 3_600_000 }));
    const receipt = await clients.send(message(topic, 'recalled', { delay: 8000 }));
    assert.equal((await clients.sender.recallMessage(topic, receipt.recallHandle)).messageId, receipt.messageId);
    const deliveryTimestamp = new Date(Date.now() + 9000);
    await clients.send(message(topic, 'kept', { deliveryTimestamp }));
    const [got] = await receive(consumer);
    assert(Date.now() >= deliveryTimestamp - differs(1000, 0));
    assert.deepEqual([`${got.body}`, got.deliveryTimestamp], ['kept', deliveryTimestamp]);
  });

  scenario('a higher priority is delivered first', async (clients) => {
    const topic = await create('--type PRIORITY');
    await clients.send(...[1, 3, 2].map((priority) => message(topic, 'urgent', { priority })));
    // Apache acknowledges a message before it indexes it. Another group shows when it has.
    await receive(await clients.simple(await create(), { topic }), 3);
    const consumer = await clients.simple(topic);
    for (const priority of [3, 2, 1]) assert.equal((await consumer.receive(1, LONG_LEASE))[0].priority, priority);
  });

  scenario('only a committed transaction arrives', async (clients) => {
    const { begin, consumer } = await transactional(clients);
    await (await begin('ROLLBACK')).rollback();
    await (await begin('COMMIT')).commit();
    assert.deepEqual(bodies(await receive(consumer)), ['COMMIT']);
  });

  scenario('orphans are settled by the checker', async (clients) => {
    const checked = new Set();
    const { begin, consumer } = await transactional(clients, checked);
    await begin('ROLLBACK');
    await begin('COMMIT');
    await eventually(() => checked.size === 2);
    assert.deepEqual(bodies(await receive(consumer)), ['COMMIT']);
  });
}
