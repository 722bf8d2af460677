import { html } from './html.js';

export const style = html`<style>
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --line: #e1e4e9; --text: #1b2028; --muted: #5c6675;
  --good: #0b7a5b; --warn: #965c00; --bad: #c02b2b;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #12151a; --card: #1b2028; --line: #2e3541; --text: #e7eaee; --muted: #98a2b1;
    --good: #43c59e; --warn: #e6ad4e; --bad: #f27b7b;
  }
}
* { box-sizing: border-box; }
body {
  max-width: 62rem; margin: 0 auto; padding: 2rem 1rem;
  font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
  background: var(--page); color: var(--text);
}
header { display: flex; align-items: center; gap: 1rem; margin-bottom: 1.25rem; }
header a { margin-left: auto; color: var(--muted); }
h1 { margin: 0; font-size: 1.5rem; }
h2 { margin: 0 0 .75rem; font-size: 1rem; }
section, .notice, .totals div {
  padding: 1rem 1.25rem; border: 1px solid var(--line); border-radius: 8px; background: var(--card);
}
section, .notice, .totals { margin: 0 0 1rem; }
section p { margin: .75rem 0 0; }
#packing-state { color: var(--text); font-size: inherit; }
.badge { padding: .1rem .7rem; border: 1px solid; border-radius: 1rem; font-size: .85rem; font-weight: 600; }
.notice { border-color: var(--warn); overflow-wrap: anywhere; }
.advice { border-color: var(--line); }
.good { color: var(--good); }
.warn { color: var(--warn); }
#stale { display: none; border-color: var(--bad); }
.stale #stale { display: block; }
.stale main { opacity: .4; filter: grayscale(1); }
.bad { color: var(--bad); }
.totals, .pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(var(--column), 1fr)); }
.totals { --column: 8.5rem; gap: 1rem; }
.pair { --column: min(20rem, 100%); gap: 0 1rem; }
#traffic { grid-row: span 3; }
dt, thead th, section p, small { color: var(--muted); font-size: .85rem; font-weight: 400; }
dd { margin: 0; }
dd b { display: block; font-size: min(1.6rem, 5vw); font-weight: 600; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: .4rem 0 .4rem 1rem; text-align: right; white-space: nowrap; }
th:first-child { padding-left: 0; text-align: left; }
tbody th { font-weight: 400; white-space: normal; overflow-wrap: anywhere; }
tbody tr { border-top: 1px solid var(--line); }
svg { display: block; width: 100%; height: 5rem; margin-bottom: .75rem; border-bottom: 1px solid var(--line); }
polyline { fill: none; stroke: var(--good); stroke-width: 2; vector-effect: non-scaling-stroke; }
.bar { width: 6rem; height: .5rem; margin-left: .6rem; border-radius: 4px; background: var(--line); }
.bar, .bar span { display: inline-flex; overflow: hidden; }
.bar span { background: var(--good); }
ol { margin: .5rem 0 0; padding-left: 1.25rem; }
@media (max-width: 52rem) {
  :is(#namespaces, #keys) thead { display: none; }
  :is(#namespaces, #keys) tr { display: grid; grid-template-columns: repeat(auto-fit, minmax(7.5rem, 1fr)); padding: .4rem 0; }
  :is(#namespaces, #keys) th { grid-column: 1 / -1; font-weight: 600; }
  :is(#namespaces, #keys) td { padding: .2rem 0; text-align: left; }
  :is(#namespaces, #keys) td::before { content: attr(data-heading); display: block; color: var(--muted); font-size: .8rem; }
  .bar { display: none; }
}
@media (max-width: 30rem) {
  body { padding: 1rem .75rem; }
  section, .notice, .totals div { padding: .75rem; }
  th, td { padding-left: .5rem; }
  thead th { white-space: normal; }
}
</style>`;
