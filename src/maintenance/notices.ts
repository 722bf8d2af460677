// What an operator should know about the present state. The page, `shardlet status` and the metrics all show this one
// list, so they cannot disagree. The page has no login, so no text here may hold a key or a value.
import { groupBy } from '../common/arrays.js';
import { formatCount, formatTime } from '../common/format.js';
import { BLINDNESS, describeDirectClients } from '../engine/direct-clients.js';
import type { Facts, SetAside } from './facts.js';

/** Every kind of notice, in the order in which they are shown. A warning calls for action, and advice does not. */
export const NOTICE_LEVELS = {
  redis_full: 'warning',
  set_aside: 'warning',
  direct_clients: 'warning',
  job_failing: 'warning',
  not_packing: 'warning',
  clients_unseen: 'advice',
  resident_memory: 'advice',
  eviction_policy: 'advice',
} as const;

export type NoticeKind = keyof typeof NOTICE_LEVELS;

export interface Notice {
  kind: NoticeKind;
  /** Whole sentences: what is the case, and what to do about it. */
  text: string;
}

function describeSetAside({ values, bigKeys }: SetAside): string | undefined {
  if (values + bigKeys === 0) return undefined;
  return `Set aside, because something has changed Redis past the proxy: hidden values ${formatCount(values)}, big keys ${formatCount(bigKeys)}. Run shardlet verify to see which.`;
}

/** Namespaces that are held back by the same thing share a notice. */
function describeHindrances({ namespaces }: Facts): string[] {
  return [...groupBy(namespaces, ({ hindrance }) => hindrance)].flatMap(([hindrance, held]) =>
    hindrance ? `${held.map(({ pattern }) => pattern).join(', ')}: ${hindrance}` : [],
  );
}

/** Clients that a namespace waits for are named there already. */
function describeUnheld({ directClients, namespaces }: Facts): string | undefined {
  const text = describeDirectClients(directClients);
  return text && namespaces.some(({ hindrance }) => hindrance?.endsWith(text)) ? undefined : text;
}

function describeFailingJobs({ failingJobs }: Facts): string[] {
  return failingJobs.map(
    ({ job, since }) =>
      `The background job "${job}" has been failing since ${formatTime(since)}. The log says why.`,
  );
}

export function noticesOf(facts: Facts): Notice[] {
  const texts: Record<NoticeKind, string[] | string | undefined> = {
    redis_full: facts.memoryFull,
    set_aside: describeSetAside(facts.setAside),
    direct_clients: describeUnheld(facts),
    clients_unseen: facts.directClients.isBlind && BLINDNESS,
    job_failing: describeFailingJobs(facts),
    not_packing: describeHindrances(facts),
    resident_memory: facts.memoryAdvice,
    eviction_policy: facts.evictionAdvice,
  };
  return (Object.keys(NOTICE_LEVELS) as NoticeKind[]).flatMap((kind) =>
    [texts[kind] ?? []].flat().map((text) => ({ kind, text })),
  );
}
