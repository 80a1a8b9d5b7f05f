// The frame around the pages: the login, the menu, and keeping what is shown up to date.

import { Refusal, call, hasLogin, logIn, logOut } from './api.js';
import { cluster } from './cluster.js';
import { address, card, failure, field, fill, form, h, select } from './dom.js';
import { group, groups } from './groups.js';
import { messages } from './messages.js';
import { overview, transactions } from './overview.js';
import { timers, topic, topics } from './topics.js';

/** @typedef {import('./dom.js').Child} Child */
/** @typedef {{cluster: string, broker: string, brokers: string[], has_users: boolean, may_watch: boolean}} Session */

/** Under each entry of the menu, the first page is the one that it leads to. */
const MENU = {
  Overview: { overview, transactions },
  Topics: { topics, topic, timers },
  Groups: { groups, group },
  Messages: { messages },
  Cluster: { cluster },
};
/** @type {Map<string, (view: import('./dom.js').View) => Child[]>} */
const PAGES = new Map(Object.values(MENU).flatMap((pages) => Object.entries(pages)));

/** Counts the pages that have been asked for, so that a late answer does not replace a newer one. */
let visits = 0;

/** @param {unknown} error */
const needsLogin = (error) => error instanceof Refusal && error.status === 401;

/** @param {() => Promise<Child[]>} draw @param {number} [seconds] */
function live(draw, seconds) {
  const [trouble, contents] = [h('div'), h('div', { class: 'stack' })];
  const update = async (isFirst = false) => {
    if (!isFirst && !contents.isConnected) return;
    // Drawing anew would take away what the reader has selected.
    if (isFirst || (!document.hidden && !getSelection()?.toString())) {
      try {
        fill(contents, {}, await draw());
        fill(trouble, {}, []);
      } catch (error) {
        if (needsLogin(error)) return show();
        fill(trouble, {}, [failure(error)]);
      }
    }
    if (seconds) setTimeout(update, seconds * 1000);
  };
  update(true);
  return h('div', { class: 'stack' }, trouble, contents);
}

/** @param {unknown} error */
function loginPage(error) {
  const fields = [
    field('User', 'user', { required: '', autocomplete: 'username', autofocus: '' }),
    field('Secret', 'secret', { required: '', type: 'password', autocomplete: 'current-password' }),
  ];
  const submit = async (/** @type {Record<string, string>} */ { user, secret }) => {
    logIn(user.trim(), secret.trim());
    await show();
  };
  const complaint = hasLogin() && failure(error);
  logOut();
  return [h('div', { class: 'login' }, card('Log in to pintle', complaint, form(fields, 'Log in', submit)))];
}

/** @param {Session} session */
function page(session) {
  const [named, search] = location.hash.slice(1).split('?');
  const [name, query] = [
    PAGES.has(named) ? named : session.may_watch ? 'overview' : 'topics',
    Object.fromEntries(new URLSearchParams(search)),
  ];
  const broker = query.broker ?? session.broker;
  /** @type {import('./dom.js').View['to']} */
  const to = (page, others) => address(page, { broker: query.broker, ...others });

  const menu = Object.entries(MENU).map(([title, pages]) =>
    h('a', { href: to(Object.keys(pages)[0], {}), ...(name in pages && { 'aria-current': 'page' }) }, title),
  );
  const brokers = select(
    'broker',
    session.brokers.map((it) => [it, `${it} in ${session.cluster}`]),
    broker,
  );
  brokers.ariaLabel = 'Broker';
  brokers.onchange = () => (location.hash = address(name, { ...query, broker: brokers.value }));
  const leave = h('button', { class: 'quiet' }, 'Log out');
  leave.onclick = () => (logOut(), show());
  document.title = `${query.topic ?? query.group ?? name} · ${broker} · pintle`;
  return [
    h('header', {}, h('strong', {}, 'pintle'), h('nav', {}, ...menu), brokers, session.has_users && leave),
    h('main', { class: 'stack' }, ...(PAGES.get(name)?.({ broker, brokers: session.brokers, query, to, live }) ?? [])),
  ];
}

async function show() {
  const visit = ++visits;
  const draw = await call('session').then(
    (session) => () => page(session),
    (error) => () => (needsLogin(error) ? loginPage(error) : [h('main', {}, failure(error))]),
  );
  if (visit === visits) fill(document.body, {}, draw());
}

addEventListener('hashchange', show);
show();
