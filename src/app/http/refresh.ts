import { createHash } from 'node:crypto';
import { SAMPLE_INTERVAL_MS } from './history.js';
import { Html } from './html.js';

/** Changes only the nodes that differ, so the scroll position, the focus and a selection all stay. */
const source = `
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE || shown.nodeName !== fresh.nodeName) return shown.replaceWith(fresh);
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const [olds, news] = [[...shown.childNodes], [...fresh.childNodes]];
  news.forEach((node, index) => (index < olds.length ? update(olds[index], node) : shown.append(node)));
  for (const node of olds.slice(news.length)) node.remove();
}
async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(${SAMPLE_INTERVAL_MS}) });
    if (!response.ok) throw new Error(response.statusText);
    update(document.body, new DOMParser().parseFromString(await response.text(), 'text/html').body);
  } catch {
    Object.assign(document.querySelector('.badge'), { className: 'badge bad', textContent: 'No answer' });
    document.body.className = 'stale';
  }
  setTimeout(refresh, ${SAMPLE_INTERVAL_MS});
}
setTimeout(refresh, ${SAMPLE_INTERVAL_MS});
`;

export const refreshScript = new Html(`<script>${source}</script>`);

/** How a content security policy names this script, and so no other. */
export const refreshScriptHash = `'sha256-${createHash('sha256').update(source).digest('base64')}'`;
