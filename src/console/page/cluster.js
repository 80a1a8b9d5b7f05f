// The nodes of each broker, as the node that serves the page sees them.

import { call } from './api.js';
import { bytes, card, faint, h, table, warning } from './dom.js';

/** @typedef {{address: string, remoting: string, role: string, is_in_sync: boolean, is_reachable: boolean, lag_bytes: number | null}} Member */

/** @param {Member} node */
function state({ role, is_in_sync, is_reachable, lag_bytes }) {
  if (!is_reachable) return h('span', { class: 'bad' }, 'unreachable');
  if (is_in_sync) return 'in sync';
  if (role === 'witness') return 'voting';
  return lag_bytes === null ? h('span', { class: 'bad' }, 'not following') : `${bytes(lag_bytes)} behind`;
}

/** @param {import('./dom.js').View} view */
export function cluster({ live }) {
  const draw = async () => {
    /** @type {{name: string, epoch: number, alerts: string[], nodes: Member[]}[] | null} */
    const brokers = await call('cluster');
    if (!brokers) return [card('', faint('This broker stands alone: it was started without --peers.'))];
    return brokers.map(({ name, epoch, alerts, nodes }) => {
      const rows = nodes.map((node) => [node.address, node.remoting, node.role, state(node)]);
      return card(
        `${name}, in epoch ${epoch}`,
        ...alerts.map(warning),
        table(['Node', 'Clients dial', 'Role', 'State'], rows, ''),
      );
    });
  };
  return [h('h1', {}, 'Cluster'), live(draw, 2)];
}
