// The simple, push and lite consumers.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConsumeResult, ConsumeResultSuspend, OffsetOption } from 'rocketmq-client-nodejs';
import {
  Inbox,
  LONG_LEASE,
  bodies,
  create,
  differs,
  eventually,
  message,
  pintleScenario,
  receive,
  scenario,
} from './fixture.js';

/** Each message goes to the lite topic named by its first letter. */
const liteMessages = (parent, ...texts) => texts.map((text) => message(parent, text, { liteTopic: text[0] }));

export function consumerScenarios() {
  scenario('a waiting poll is answered when a message arrives', async (clients) => {
    const topic = await create();
    const consumer = await clients.simple(topic, { awaitDuration: 20_000 });
    await clients.send(message(topic, 'first'));
    await receive(consumer);
    const poll = consumer.receive(32, LONG_LEASE).then(bodies);
    assert.equal(await Promise.race([poll, sleep(1000, 'waiting')]), 'waiting');
    await clients.send(message(topic, 'second'));
    assert.deepEqual(await Promise.race([poll, sleep(10_000, 'waiting')]), ['second']);
  });

  scenario('a message comes back until it is acknowledged', async (clients) => {
    const topic = await create();
    await clients.send(message(topic, 'again'));
    const consumer = await clients.simple(topic);
    const [first] = await receive(consumer, 1, differs(10_000, 1000));
    const [second] = await receive(consumer);
    await consumer.changeInvisibleDuration(second, 1000);
    const [third] = await receive(consumer);
    await consumer.ack(third);
    assert.deepEqual(
      [first, second, third].map((each) => each.deliveryAttempt),
      [1, 2, 3],
    );
  });

  // The client ignores a list of delays, and reads the seconds of an exponential policy as milliseconds.
  for (const policy of ['--backoff', '--doubling']) {
    scenario(`a failure is retried as ${policy} says and becomes a dead letter`, async (clients) => {
      const topic = await create(`--retries 1 ${policy} 3000`);
      const inbox = await clients.push(topic);
      await clients.send(message(topic, 'poison'));
      assert.deepEqual(await clients.deadLetters(topic), ['poison']);
      assert.deepEqual(inbox.attempts, [1, 2]);
      const pause = inbox.deliveries[1].time - inbox.deliveries[0].time;
      assert(pause >= differs(0, 2990), `retried after ${pause} ms`);
    });
  }

  scenario('a FIFO group keeps its order past a dead letter', async (clients) => {
    const topic = await create('--type FIFO --fifo --retries 1 --doubling 1000');
    const inbox = await clients.push(topic);
    const rest = [...'0123456789'];
    await clients.send(...['poison', ...rest].map((body) => message(topic, body, { messageGroup: 'key' })));
    assert.deepEqual(await inbox.waitFor(12), ['poison', 'poison', ...rest]);
    assert.deepEqual(await clients.deadLetters(topic), ['poison']);
  });

  scenario('a lite consumer gets only its lite topics, in order and from where it asks', async (clients) => {
    const [parent, inbox] = [await create('--type LITE --fifo'), new Inbox()];
    await clients.send(...liteMessages(parent, 'c0', 'b0', 'a0', 'a1', 'b1', 'a2'));
    const consumer = await clients.lite(parent, inbox);
    await consumer.subscribeLite('a');
    assert.deepEqual(await inbox.waitFor(3), ['a0', 'a1', 'a2']);
    await consumer.unsubscribeLite('a');
    await clients.send(...liteMessages(parent, 'a3'));
    await consumer.subscribeLite('b', OffsetOption.ofOffset(1));
    assert.deepEqual((await inbox.waitFor(4)).slice(3), ['b1']);
  });

  scenario('a suspended lite message comes back first, and pintle does not count the attempt', async (clients) => {
    const parent = await create('--type LITE --fifo');
    const inbox = new Inbox(() =>
      inbox.deliveries.length > 1 ? ConsumeResult.SUCCESS : ConsumeResultSuspend.of(1000),
    );
    await clients.send(...liteMessages(parent, 'a0', 'a1'));
    await (await clients.lite(parent, inbox)).subscribeLite('a');
    assert.deepEqual(await inbox.waitFor(3), ['a0', 'a0', 'a1']);
    assert.deepEqual(inbox.attempts, differs([1, 2, 2], [1, 1, 1]));
  });

  // The client ignores the notice and claims its whole set again every 30 s. On Apache the outcome varies.
  pintleScenario('an exclusive lite subscription is taken over', async (clients) => {
    const [parent, loser, winner] = [
      await create('--type LITE --fifo --lite sub.model=Exclusive'),
      new Inbox(),
      new Inbox(),
    ];
    for (const inbox of [loser, winner]) await (await clients.lite(parent, inbox)).subscribeLite('a');
    await clients.send(...liteMessages(parent, 'a0', 'a1'));
    assert.deepEqual(await winner.waitFor(2), ['a0', 'a1']);
    assert.deepEqual(loser.deliveries, []);
  });

  pintleScenario('clients carry on after the broker is killed', async (clients) => {
    // It ends with this process, when its input does.
    const broker = spawn('stage', ['own-broker'], { stdio: ['pipe', 'pipe', 'inherit'] });
    const endpoint = async () => `${await once(broker.stdout, 'data')}`.trim();
    clients.settings.endpoints = await endpoint();
    const inbox = await clients.push('orders');
    const reader = await clients.simple('readers', { topic: 'orders' });
    await clients.send(message('orders', 'before'));
    await inbox.waitFor(1);

    broker.stdin.write('\n');
    assert.equal(await endpoint(), clients.settings.endpoints);
    await eventually(() => clients.send(message('orders', 'after')).catch(() => false));
    await eventually(() => bodies(inbox.deliveries).includes('after'));
    const read = new Set();
    await eventually(async () => {
      bodies(await reader.receive(32, LONG_LEASE).catch(() => [])).forEach((body) => read.add(body));
      return read.has('before') && read.has('after');
    });
  });
}
