// What every scenario starts from. A name from create() is both a topic and a consumer group.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { it } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { ConsumeResult, LitePushConsumerBuilder, Producer, PushConsumer, SimpleConsumer } from 'rocketmq-client-nodejs';

/** Marks a place where pintle differs from Apache RocketMQ on purpose. */
export const differs = (apache, pintle) => (process.env.INTEROP_BROKER === 'apache' ? apache : pintle);
export const LONG_LEASE = 600_000;

export const stage = async (...words) => (await promisify(execFile)('stage', words)).stdout.trim();
export const create = (options = '') => stage('create', ...options.split(' ').filter(Boolean));
export const message = (topic, body, fields) => ({ topic, body: Buffer.from(body), ...fields });
export const bodies = (messages) => messages.map((each) => each.body.toString());

/** Declares a scenario, unless the command line asks for others. Its clients run until the process ends. */
export function scenario(name, body) {
  if (name.includes(process.argv[2] ?? '')) it(name, { timeout: 150_000 }, () => body(new Clients()));
}

export const pintleScenario = differs(() => {}, scenario);

export async function eventually(attempt) {
  const deadline = Date.now() + 60_000;
  while (!(await attempt())) {
    assert(Date.now() < deadline, `gave up waiting for ${attempt}`);
    await sleep(100);
  }
}

/** Receives until it has `count` messages, and acknowledges none. */
export async function receive(consumer, count = 1, lease = LONG_LEASE) {
  const received = [];
  await eventually(async () => received.push(...(await consumer.receive(32, lease))) >= count);
  assert.equal(received.length, count);
  return received;
}

/** Remembers each delivery. Unless told otherwise, it fails those whose body is "poison". */
export class Inbox {
  deliveries = [];

  constructor(judge = (view) => (`${view.body}` === 'poison' ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS)) {
    this.judge = judge;
  }

  consume(view) {
    this.deliveries.push({ ...view, time: performance.now() });
    return this.judge(view);
  }

  get attempts() {
    return this.deliveries.map((each) => each.deliveryAttempt);
  }

  async waitFor(count) {
    await eventually(() => this.deliveries.length >= count);
    return bodies(this.deliveries);
  }
}

async function started(client) {
  await client.startup();
  return client;
}

class Clients {
  // The default timeout of 3 s is too short for a machine that runs every scenario at once.
  settings = {
    endpoints: process.env.INTEROP_GRPC,
    requestTimeout: 20_000,
    sessionCredentials: { accessKey: 'apps', accessSecret: 'their secret' },
  };

  producer(options) {
    return started(new Producer({ ...this.settings, maxAttempts: 1, ...options }));
  }

  async send(...messages) {
    this.sender ??= await this.producer();
    let receipt;
    for (const each of messages) receipt = await this.sender.send(each);
    return receipt;
  }

  simple(consumerGroup, { topic = consumerGroup, filter = '*', awaitDuration = differs(5000, 1000) } = {}) {
    const subscriptions = new Map([[topic, filter]]);
    return started(new SimpleConsumer({ ...this.settings, consumerGroup, subscriptions, awaitDuration }));
  }

  async push(consumerGroup) {
    const messageListener = new Inbox();
    const subscriptions = new Map([[consumerGroup, '*']]);
    await started(new PushConsumer({ ...this.settings, consumerGroup, subscriptions, messageListener }));
    return messageListener;
  }

  lite(name, inbox) {
    const builder = new LitePushConsumerBuilder().setClientConfiguration(this.settings);
    return builder.setConsumerGroup(name).bindTopic(name).setMessageListener(inbox).build();
  }

  async deadLetters(group) {
    return bodies(await receive(await this.simple(await create(), { topic: await stage('dead-letters', group) })));
  }
}
