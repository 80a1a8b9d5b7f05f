// Lines over time, and histograms.

import { duration, faint, fill, h } from './dom.js';

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [420, 160, 58, 14, 8, 20];
export const SECONDS_SHOWN = 120;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {import('./dom.js').Child[]} children */
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

/** @param {number} share */
const x = (share) => LEFT + share * (WIDTH - LEFT - RIGHT);
/** @param {number} share */
const y = (share) => HEIGHT - BOTTOM - share * (HEIGHT - BOTTOM - TOP);

/** The least round number that is no less than `value`, and whose half is round too. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {number} top @param {(value: number) => string} format @param {[number, string][]} marks Along the bottom.
 * @param {Element[]} plot
 */
function frame(top, format, marks, plot) {
  const grid = [0, 0.5, 1].flatMap((share) => [
    shape('line', { x1: x(0), x2: x(1), y1: y(share), y2: y(share) }),
    shape('text', { x: LEFT - 6, y: y(share) + 4, 'text-anchor': 'end' }, share ? format(top * share) : '0'),
  ]);
  const labels = marks.map(([share, text]) =>
    shape('text', { x: x(share), y: HEIGHT - 4, 'text-anchor': 'middle' }, text),
  );
  return shape('svg', { viewBox: `0 0 ${WIDTH} ${HEIGHT}` }, ...grid, ...labels, ...plot);
}

/**
 * @param {number[]} times In milliseconds.
 * @param {Record<string, number[]>} series @param {(value: number) => string} format
 */
export function lines(times, series, format) {
  const [top, now] = [ceiling(Math.max(0, ...Object.values(series).flat())), times.at(-1) ?? 0];
  // The axis grows with the readings, so that a page that has just been opened is not mostly blank.
  const span = [10, 30, 60].find((seconds) => now - (times[0] ?? 0) <= seconds * 1000) ?? SECONDS_SHOWN;
  const point = (/** @type {number} */ value, /** @type {number} */ at) =>
    `${x(1 - (now - times[at]) / 1000 / span)},${y(value / top)}`;
  const plot = Object.values(series).map((values, number) =>
    shape('polyline', { class: `series-${number}`, points: values.map(point).join(' ') }),
  );
  const legend = Object.entries(series).map(([name, values], number) =>
    h('span', { class: `series-${number}` }, `● ${name} ${format(values.at(-1) ?? 0)}`),
  );
  const marks = [0, 0.5, 1].map(
    (share) => /** @type {[number, string]} */ ([share, share < 1 ? `−${span * (1 - share)} s` : 'now']),
  );
  return h('div', {}, frame(top, format, marks, plot), h('div', { class: 'row' }, ...legend));
}

/** @param {number[]} counts */
export const sum = (counts) => counts.reduce((total, count) => total + count, 0);

/** The upper bound of the band that has the quantile. @param {number[]} counts @param {number[]} bounds @param {number} quantile */
export function percentile(counts, bounds, quantile) {
  let left = sum(counts) * quantile;
  return left === 0
    ? 0
    : bounds[
        Math.min(
          counts.findIndex((count) => (left -= count) <= 0),
          bounds.length - 1,
        )
      ];
}

/** @param {number[]} counts @param {number[]} bounds In milliseconds, each a fixed multiple of the last. @param {number} series */
export function histogram(counts, bounds, series) {
  const total = sum(counts);
  if (total === 0) return faint('None yet.');
  const top = ceiling((100 * Math.max(...counts)) / total);
  const width = (x(1) - x(0)) / counts.length;
  const bars = counts.flatMap((count, band) => {
    // The rarest are what one looks for, so each has some height.
    const height = Math.max(1, y(0) - y((100 * count) / total / top));
    return count
      ? [
          shape('rect', {
            class: `series-${series}`,
            x: x(band / counts.length),
            y: y(0) - height,
            width: width - 0.6,
            height,
          }),
        ]
      : [];
  });
  const place = (/** @type {number} */ millis) =>
    (1 + Math.log(millis / bounds[0]) / Math.log(bounds[1] / bounds[0])) / counts.length;
  const marks = [0.1, 1, 10, 100, 1000].map(
    (millis) => /** @type {[number, string]} */ ([place(millis), duration(millis)]),
  );
  return frame(top, (value) => `${value}%`, marks, bars);
}
