import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { SECRET, eventually, follow, picture, press, scenario, shows } from './fixture.js';

const [PULL, COMMIT, UPDATE_TOPIC, HEARTBEAT, SEND_BACK] = [11, 15, 17, 34, 36];
const MARKUP = '<img src=x onerror="throw 1"><script>throw 2</script>';

async function join(stage, clientID, subString) {
  const client = stage.client();
  const consumer = { groupName: 'billing', subscriptionDataSet: [{ topic: 'orders', subString, subVersion: 1 }] };
  await client(HEARTBEAT, {}, JSON.stringify({ clientID, consumerDataSet: [consumer] }));
  return client;
}

scenario('the overview follows the load', async (stage) => {
  await stage.serve();
  const page = await stage.open('');
  await shows(page, 'None yet.', 'section');
  stage.spawn(['bench', '-n', stage.nameServer, '--rate', '2000', '--duration', '60s']);
  await shows(page, /^Received\/s[\d,]{5}$/, '.figures div');
  await shows(page, /^Delivered\/s[\d,]{5}$/, '.figures div');
  await shows(page, /Core 0\d+% busy/);
  await shows(page, /Memory[\d.]+ MiB of 1 GiB/);
  await page.locator('section', { hasText: 'Pulls since' }).locator('rect').first().waitFor();
  const heights = (await page.locator('polyline').first().getAttribute('points'))
    .split(' ')
    .map((it) => it.split(',')[1]);
  assert(Math.min(...heights) < 100, `the line stays at ${heights}`);
  await picture(page, 'overview');
  stage.processes[0].kill('SIGKILL');
  await shows(page, 'The node does not answer.', '[role=alert]');
});

scenario('a test message is found with its fate and its trace, and stays text', async (stage) => {
  await stage.serve();
  await stage.run('topic create orders --queues 1');
  await join(stage, 'only', '*');
  const page = await stage.open('#topics');
  await follow(page, 'orders');
  await page.getByLabel('Body').fill(MARKUP);
  await page.getByLabel('Tag').fill(MARKUP);
  await page.getByLabel('Keys').fill('order-17 a&b#c');
  await press(page, 'Send');
  const id = await page.locator('output a').textContent();
  await shows(page, /^0011/);
  await picture(page, 'topic');
  const trace = [
    ['Pub', 1e12, 'region', 'shop', 'orders', id, '', '', 'host', 9, 4, 0, 'offset-id', true],
    ['SubAfter', 'request', id, 7, false, '', 0, 1e12 + 9, MARKUP],
    ['SubAfter', 'request', 'another', 8, true, '', 0, 1e12 + 9, 'billing'],
  ];
  await stage.run('send RMQ_SYS_TRACE_TOPIC', trace.map((it) => `${it.join('\u0001')}\u0002`).join(''), '-k', id);

  await follow(page, 'Newest messages');
  await shows(page, `${id}${MARKUP}`);
  await page.getByLabel('Id or key').fill('a&b#c');
  await press(page, 'Find');
  await shows(page, 'billingNext in its queue, or being handled');
  assert.equal(await page.locator('pre').textContent(), MARKUP);
  await shows(page, 'shopSent in 4 ms');
  await shows(page, `${MARKUP}Failed in 7 ms`);
  assert.equal(await page.locator('main img, main script, tr:has-text("in 8 ms")').count(), 0);
  await picture(page, 'message');
  await page.goto(`${stage.origin}/#topic?topic=${encodeURIComponent(MARKUP)}`);
  await shows(page, 'a topic name may have only letters', '[role=alert]');
});

scenario('a group shows who reads what, and is rewound and redriven after asking', async (stage) => {
  await stage.serve();
  await stage.run('topic create orders --queues 2');
  const reader = await join(stage, 'reader@1', 'paid');
  await join(stage, MARKUP, 'unpaid');
  const sent = [];
  for (const queue of [0, 0, 0, 1])
    sent.push(JSON.parse(await stage.run(`send orders x -t paid --json --queue ${queue}`)));
  const place = { consumerGroup: 'billing', topic: 'orders', queueId: 0 };
  await reader(PULL, { ...place, queueOffset: 0, maxMsgNums: 9, sysFlag: 2, suspendTimeoutMillis: 60_000 });
  await reader(COMMIT, { ...place, commitOffset: 3 });
  await reader(SEND_BACK, {
    group: 'billing',
    offset: `${BigInt(`0x${sent[0].offset_id.slice(16)}`)}`,
    delayLevel: -1,
  });

  const page = await stage.open('#groups');
  await shows(page, 'billingmembers disagree21');
  await follow(page, 'billing');
  await shows(page, 'orders0reader@1330');
  await shows(page, `${MARKUP}ordersunpaid`);
  await shows(page, 'orders', '.warning');
  await shows(page, 'Dead letters1', '.figures div');
  await picture(page, 'group');
  for (const [answer, outcome] of [
    ['Cancel', 'Nothing was changed.'],
    ['Rewind', 'The group has been moved.'],
  ]) {
    await press(page, 'Preview');
    await shows(page, 'ordersbroker-a30', 'dialog tr');
    await picture(page, 'rewind');
    await press(page, answer);
    await shows(page, outcome, 'output');
  }
  await shows(page, 'Lag4', '.figures div');
  await press(page, 'Send them back');
  await press(page, 'Redrive');
  await shows(page, 'Sent back: 1', 'output');
  await shows(page, 'Dead letters0', '.figures div');
  await follow(page, 'See the newest');
  await shows(page, sent[0].id);
});

scenario('ten thousand topics come a page at a time', async (stage) => {
  await stage.serve();
  const client = stage.client();
  const create = (number) =>
    client(UPDATE_TOPIC, { topic: `topic-${number}`, readQueueNums: 1, writeQueueNums: 1, perm: 6 });
  for (let first = 0; first < 10_000; first += 500)
    await Promise.all(Array.from({ length: 500 }, (_, at) => create(first + at)));
  await stage.run('send topic-7777 x');
  const page = await stage.open('#topics');
  await shows(page, 'Page 1 of 101, 10,002 in all', 'p');
  assert.equal(await page.locator('tbody tr').count(), 100);
  await picture(page, 'topics');
  await follow(page, 'Next');
  await shows(page, 'Page 2 of 101', 'p');
  await page.getByLabel('Name contains').fill('C-777');
  await page.getByLabel('Order by').selectOption('Messages');
  await press(page, 'Show');
  await shows(page, 'topic-7777', 'tbody tr:first-child');
  assert.equal(await page.locator('tbody tr').count(), 11);
});

scenario('with users it takes a login, which ends when the user is disabled', async (stage) => {
  await stage.serve('--admin-secret-file', 'secret');
  for (const topic of ['mine', 'theirs']) await stage.run(`topic create ${topic}`);
  await stage.run('user create reader --subscribe mine --new-secret-file secret');
  const page = await stage.open('');
  const logIn = async (user, secret) => {
    await page.getByLabel('User').fill(user);
    await page.getByLabel('Secret').fill(secret);
    await press(page, 'Log in');
  };
  await logIn('admin', 'a wrong one');
  await shows(page, 'the secret is wrong', '[role=alert]');
  await picture(page, 'login');
  await logIn('admin', SECRET);
  await shows(page, 'Core 0');
  await press(page, 'Log out');
  await logIn('reader', SECRET);
  await shows(page, 'mine');
  assert.equal(await page.locator('tbody tr').count(), 1);
  await follow(page, 'mine');
  await page.getByLabel('Body').fill('x');
  await press(page, 'Send');
  await shows(page, 'may not publish to topic mine', '[role=alert]');
  await stage.run('user disable reader');
  await page.getByLabel('Secret').waitFor();
});

scenario("another site's page can neither act nor read, even under a name that leads to the broker", async (stage) => {
  await stage.serve();
  await stage.run('topic create orders');
  const site = createServer((_, response) => response.end('elsewhere')).listen(0, '127.0.0.1');
  await once(site, 'listening');
  const [own, page] = [await stage.open('#topics'), await stage.context.newPage()];
  await page.goto(`http://127.0.0.1:${site.address().port}`).finally(() => site.close().closeAllConnections());
  const send = async (origin) => {
    const [url, body, headers] = [`${origin}/api/send?topic=orders`, '{"body":"x"}', { 'x-pintle-console': '1' }];
    const attempts = [{ mode: 'no-cors' }, { mode: 'no-cors', headers }, { headers }];
    return Promise.all(
      attempts.map((it) =>
        fetch(url, { method: 'POST', body, ...it }).then(
          (it) => it.status,
          () => 'blocked',
        ),
      ),
    );
  };
  assert.deepEqual(await page.evaluate(send, stage.origin), [0, 0, 'blocked']);
  await page.goto(stage.origin.replace('127.0.0.1', 'rebound.test'));
  assert.deepEqual(await page.evaluate(send, ''), [403, 403, 403]);
  assert.equal(await stage.run('tail orders'), '');
  assert.deepEqual(await own.evaluate(send, ''), [403, 403, 200]);
});

scenario('any node shows the cluster, and each broker', async (stage) => {
  const hosts = [1, 2, 3].map((last) => `127.88.${process.pid % 250}.${last}`);
  const nodes = [];
  for (const [at, host] of hosts.entries()) {
    // A node may restart itself as it joins, and must then be found where it was.
    const ports = ['name-server', 'broker', 'grpc', 'http', 'cluster'].flatMap((it, at) => [
      `--${it}-port`,
      `${20910 + at}`,
    ]);
    nodes.push(
      await stage.serve(
        '--bind',
        host,
        '--peers',
        hosts.join(),
        '--broker-name',
        at ? 'broker-a' : 'broker-b',
        ...ports,
      ),
    );
  }
  await eventually(async () => (await stage.run('cluster status')).split('in sync').length === 4);
  const page = await stage.open('#cluster');
  await shows(page, `${hosts[2]}:20911followerin sync`);
  await shows(page, `${hosts[0]}:20911masterin sync`);
  await stage.run('topic create elsewhere --broker broker-b');
  await page.reload();
  await page.getByLabel('Broker').selectOption('broker-b');
  await follow(page, 'Topics');
  await shows(page, 'elsewhere');
  await follow(page, 'Cluster');
  nodes[1].kill('SIGKILL');
  await shows(page, `${hosts[2]}:20911master`);
  await shows(page, 'unreachable');
  await picture(page, 'cluster');
});
