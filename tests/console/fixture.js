// A broker of its own for each scenario, a browser tab on its console, and clients that say just enough.
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { after, it } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { chromium } from 'playwright-core';

const PINTLE = process.env.PINTLE_BIN;
// Not the system's temporary directory, which may be a tmpfs.
const SCRATCH = fileURLToPath(new URL('../../target/console/', import.meta.url));
export const SECRET = 'sécret: of admin';

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ['--host-resolver-rules=MAP rebound.test 127.0.0.1'],
});
after(() => browser.close());

class Stage {
  processes = [];
  sockets = [];
  /** What the page threw, and what it asked of anyone but the broker. */
  faults = [];

  constructor() {
    mkdirSync(SCRATCH, { recursive: true });
    this.directory = mkdtempSync(SCRATCH);
    writeFileSync(`${this.directory}/secret`, SECRET);
  }

  spawn(words) {
    const child = spawn(PINTLE, words, { cwd: this.directory, stdio: ['ignore', 'pipe', 'ignore'] });
    this.processes.push(child);
    return child;
  }

  /** The commands and the page use the node that was started last. */
  async serve(...flags) {
    const free = ['name-server', 'broker', 'grpc', 'http'].filter((port) => !flags.includes(`--${port}-port`));
    const ports = free.flatMap((port) => [`--${port}-port`, '0']);
    const child = this.spawn([
      'serve',
      '--data-dir',
      `data-${this.processes.length}`,
      '--memory',
      '1GiB',
      ...ports,
      ...flags,
    ]);
    for await (const line of createInterface(child.stdout)) {
      if (line === 'ready') return child;
      if (line.startsWith('name server')) this.nameServer = line.split(' ').at(-1);
      if (line.startsWith('http')) this.origin = `http://${line.split(' ').at(-1)}`;
    }
    assert.fail('the broker did not start');
  }

  async run(words, ...more) {
    const all = [...words.split(' '), ...more, '-n', this.nameServer, '--secret-file', 'secret'];
    return (await promisify(execFile)(PINTLE, all, { cwd: this.directory })).stdout;
  }

  /** Gives a function that makes a remoting request on a new connection. */
  client() {
    const [host, port] = this.nameServer.split(':');
    const [socket, waiting] = [connect(Number(port), host).on('error', () => {}), []];
    let input = Buffer.alloc(0);
    this.sockets.push(socket);
    socket.on('data', (data) => {
      input = Buffer.concat([input, data]);
      while (input.length >= 8 && input.length >= 4 + input.readUInt32BE(0)) {
        const header = JSON.parse(input.subarray(8, 8 + input.readUInt32BE(4)));
        if (header.flag & 1) waiting[header.opaque](header);
        input = input.subarray(4 + input.readUInt32BE(0));
      }
    });
    return async (code, extFields, body = '') => {
      const header = Buffer.from(JSON.stringify({ code, opaque: waiting.length, extFields }));
      const lengths = Buffer.alloc(8);
      lengths.writeUInt32BE(4 + header.length + Buffer.byteLength(body));
      lengths.writeUInt32BE(header.length, 4);
      socket.write(Buffer.concat([lengths, header, Buffer.from(body)]));
      const reply = await new Promise((resolve) => waiting.push(resolve));
      assert.equal(reply.code, 0, reply.remark);
      return reply.extFields;
    };
  }

  async open(path) {
    this.context ??= await browser.newContext({ viewport: { width: 1280, height: 760 } });
    const page = await this.context.newPage();
    page.on('pageerror', (error) => this.faults.push(error.message));
    page.on('request', (request) => request.url().startsWith(this.origin) || this.faults.push(request.url()));
    await page.goto(`${this.origin}/${path}`);
    return page;
  }

  async close() {
    await this.context?.close();
    this.sockets.forEach((socket) => socket.destroy());
    const running = this.processes.filter((child) => child.exitCode === null && child.signalCode === null);
    await Promise.all(running.map((child) => child.kill('SIGKILL') && once(child, 'exit')));
    rmSync(this.directory, { recursive: true });
  }
}

export function scenario(name, body) {
  it(name, { timeout: 120_000 }, async (test) => {
    const stage = new Stage();
    test.after(() => stage.close());
    await body(stage);
    assert.deepEqual(stage.faults, []);
  });
}

export async function eventually(attempt) {
  for (let left = 300; !(await attempt().catch(() => false)); left--) {
    assert(left > 0, `gave up waiting for ${attempt}`);
    await sleep(100);
  }
}

/** Waits for a row of a table, or for any other `element`, with this text. */
export const shows = (page, hasText, element = 'tr') => page.locator(element, { hasText }).first().waitFor();
export const press = (page, name) => page.getByRole('button', { name, exact: true }).click();
export const follow = (page, name) => page.getByRole('link', { name, exact: true }).first().click();

export async function picture(page, name) {
  if (process.env.SCREENSHOTS)
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
}
