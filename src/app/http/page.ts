import { formatBytes, formatCount, formatRate, formatTime } from '../../common/format.js';
import type { Stats } from '../../common/stats.js';
import type { NamespaceStatus } from '../../maintenance/facts.js';
import { NOTICE_LEVELS } from '../../maintenance/notices.js';
import type { Status } from '../../maintenance/status.js';
import {
  describeCpu,
  FIRST_STEPS,
  KEY_HEADINGS,
  keyRows,
  NAMESPACE_HEADINGS,
  namespaceRow,
  SAMPLING_NOTE,
  savedPercent,
} from '../../maintenance/status-text.js';
import {
  commandsOf,
  latencyWithin,
  perSecond,
  SAMPLE_INTERVAL_MS,
  SAMPLES_KEPT,
  type Sample,
} from './history.js';
import { type Html, html } from './html.js';
import { refreshScript } from './refresh.js';
import type { State } from './state.js';
import { style } from './style.js';

const UNKNOWN = '–';
const HISTORY_MINUTES = (SAMPLES_KEPT * SAMPLE_INTERVAL_MS) / 60_000;

function total(label: string, figure: string, note: string): Html {
  return html`<div><dt>${label}</dt><dd><b>${figure}</b><small>${note}</small></dd></div>`;
}

type Row = [label: Html | string, ...cells: (Html | string)[]];

/** Each cell carries its heading, for a narrow screen that stacks them. */
function table(headings: string[], rows: Row[]): Html {
  const head = headings.map((heading) => html`<th scope="col">${heading}</th>`);
  const body = rows.map(([label, ...cells]) => {
    const data = cells.map((cell, index) => html`<td data-heading="${headings[index + 1]}">${cell}</td>`);
    return html`<tr><th scope="row">${label}</th>${data}</tr>`;
  });
  return html`<table><thead><tr>${head}</tr></thead><tbody>${body}</tbody></table>`;
}

function redisTotals({ namespaces, usedMemory, residentMemory, maxMemory, cpu }: Status): Html[] {
  const bytes = namespaces.reduce((sum, namespace) => sum + namespace.bytes, 0);
  const plainBytes = namespaces.reduce((sum, namespace) => sum + namespace.plainBytes, 0);
  const comparison =
    plainBytes > bytes
      ? `of ${formatBytes(plainBytes)}, a ratio of ${(plainBytes / Math.max(bytes, 1)).toFixed(1)}`
      : `${plainBytes ? 'too little' : 'nothing'} packed yet`;
  const limit = maxMemory ? `limit ${formatBytes(maxMemory)}` : 'no limit';
  return [
    total('Saved, estimated', formatBytes(Math.max(plainBytes - bytes, 0)), comparison),
    total('Redis memory', formatBytes(usedMemory), `${formatBytes(residentMemory)} resident, ${limit}`),
    total('Redis CPU', ...describeCpu(cpu)),
  ];
}

function saving(namespace: NamespaceStatus): Html | string {
  const percent = savedPercent(namespace);
  if (percent === undefined) return 'none yet';
  return html`${percent}%<span class="bar"><span style="width: ${percent}%"></span></span>`;
}

const NO_NAMESPACE = html`<p>None is configured, so every command passes through and nothing is saved.</p>
<ol>${FIRST_STEPS.map((step) => html`<li>${step}</li>`)}</ol>`;

function namespacesSection({ namespaces, packing }: Status): Html {
  const rowOf = ([pattern, ...cells]: string[]): Row => [html`<code>${pattern}</code>`, ...cells];
  const rows = namespaces.map((one): Row => [...rowOf(namespaceRow(one).slice(0, -1)), saving(one)]);
  const byType = namespaces.flatMap(keyRows).map(rowOf);
  return html`<section id="namespaces"><h2>Namespaces</h2>
${rows.length > 0 ? html`${table(NAMESPACE_HEADINGS, rows)}<p id="packing-state">${packing.text}</p>` : NO_NAMESPACE}</section>
${byType.length > 0 ? html`<section id="keys"><h2>Keys by type</h2>${table(KEY_HEADINGS, byType)}<p>${SAMPLING_NOTE}</p></section>` : ''}`;
}

function badgeOf({ isReady, notices }: State): Html {
  const hasWarning = notices.some(({ kind }) => NOTICE_LEVELS[kind] === 'warning');
  const ready = hasWarning ? ['warn', 'Ready, but needs attention'] : ['good', 'Ready'];
  const [tone, text] = isReady ? ready : ['bad', 'Not ready'];
  return html`<span role="status" class="badge ${tone}">${text}</span>`;
}

function noticesOf({ notices }: State): Html[] {
  return notices.map(({ kind, text }) =>
    NOTICE_LEVELS[kind] === 'advice'
      ? html`<p class="notice advice" role="note">${text}</p>`
      : html`<p class="notice" role="alert">${text}</p>`,
  );
}

/** It ends with the present rate, which no sample holds yet. */
function chart(samples: Sample[], present: number): Html {
  const rates = [
    ...samples.slice(1).map((sample, index) => perSecond(samples[index], sample, commandsOf)),
    present,
  ];
  const peak = Math.max(...rates);
  const points = rates.map((rate, index) => {
    const x = SAMPLES_KEPT + 1 - rates.length + index;
    return `${x},${(98 - (96 * rate) / (peak || 1)).toFixed(1)} `;
  });
  return html`<small>Commands a second over ${HISTORY_MINUTES} minutes, peak ${formatRate(peak)}</small>
<svg viewBox="0 0 ${SAMPLES_KEPT} 100" preserveAspectRatio="none" aria-hidden="true">
<polyline points="${points}"/></svg>`;
}

function rateSections(samples: Sample[], recent: Sample, now: Sample): Html {
  const { stats } = now.snapshot;
  const rateOf = (name: keyof Stats): number => perSecond(recent, now, (counts) => counts[name]);
  const counted = (label: string, name: keyof Stats): Row => [
    label,
    formatRate(rateOf(name)),
    formatCount(stats[name]),
  ];
  const weighed = (label: string, name: keyof Stats): Row => [
    label,
    formatBytes(rateOf(name)),
    formatBytes(stats[name]),
  ];
  const commands = [
    counted('Run on packed data', 'rewrittenCommands'),
    counted('Passed through', 'passedCommands'),
    counted('Run on plain keys', 'unpackedCommands'),
    counted('Refused', 'refusedCommands'),
    counted('Failed', 'failedCommands'),
    weighed('From clients', 'bytesIn'),
    weighed('To clients', 'bytesOut'),
  ];
  const keys = [
    counted('Packed', 'packedKeys'),
    counted('Unpacked', 'unpackedKeys'),
    counted('Evicted', 'evictedKeys'),
  ];
  return html`<section id="traffic"><h2>Traffic</h2>${chart(samples, perSecond(recent, now, commandsOf))}
${table(['Commands', 'A second', 'Since start'], commands)}</section>
<section id="packing"><h2>Keys moved by this proxy</h2>${table(['Keys', 'A second', 'Since start'], keys)}</section>`;
}

function formatLatency(seconds: number | undefined): string {
  if (seconds === undefined) return UNKNOWN;
  return seconds === Infinity ? 'over 1 s' : `≤ ${Number((seconds * 1000).toFixed(2))} ms`;
}

function healthSections(oldest: Sample, recent: Sample, now: Sample): Html {
  const { stats } = now.snapshot;
  const percentiles = [50, 90, 99].map(
    (percent): Row => [
      `${percent}th percentile`,
      ...[recent, oldest].map((from) => formatLatency(latencyWithin(from, now, percent / 100))),
    ],
  );
  const wait =
    stats.longestWaitSeconds >= 1
      ? `A client has been waiting for ${formatCount(stats.longestWaitSeconds)} s.`
      : 'No client has been waiting for as long as a second.';
  const faults: Row[] = [
    ['Lost connections to Redis', formatCount(stats.upstreamFailures)],
    ['Clients turned away', formatCount(stats.rejectedConnections)],
    ['Protocol errors', formatCount(stats.protocolErrors)],
  ];
  return html`<section id="latency"><h2>Latency</h2>
${table(['Round trip to Redis', 'Now', `${HISTORY_MINUTES} minutes`], percentiles)}<p>${wait}</p></section>
<section id="faults"><h2>Faults</h2>${table(['Kind', 'Since start'], faults)}</section>`;
}

/** `samples` is the history, oldest first and never empty. */
export function renderPage(state: State, samples: Sample[], now: Sample): string {
  const { status } = state;
  const { clients, links } = now.snapshot.stats;
  // The newest sample may be an instant old, too short a time for a steady rate.
  const recent = samples.at(-2) ?? samples[0];
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>Shardlet</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<noscript><meta http-equiv="refresh" content="${SAMPLE_INTERVAL_MS / 1000}"></noscript>
<link rel="icon" href="data:,">${style}${refreshScript}</head>
<body><header><h1>Shardlet</h1>
${badgeOf(state)}
<a href="metrics">Metrics</a></header>
<p id="stale" class="notice">The proxy does not answer. What follows is from ${formatTime(Date.now())}.</p>
<main><div>${noticesOf(state)}</div>
<dl class="totals">${status && redisTotals(status)}
${total('Commands', formatRate(perSecond(recent, now, commandsOf)), 'a second')}
${total('Clients', formatCount(clients), `connections to Redis: ${formatCount(links)}`)}</dl>
<div>${status && namespacesSection(status)}</div>
<div class="pair">${rateSections(samples, recent, now)}${healthSections(samples[0], recent, now)}</div>
</main></body></html>
`.markup;
}
