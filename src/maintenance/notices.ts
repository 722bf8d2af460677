// What an operator should know about the present state. The page, `shardlet status` and the metrics all show this one
// list, so they cannot disagree. The page has no login, so no text here may hold a key or a value.
import { groupBy } from '../common/arrays.js';
import { formatCount, formatTime } from '../common/format.js';
import { BLINDNESS, describeDirectClients } from '../engine/direct-clients.js';
import type { Facts, Report, SetAside } from './facts.js';
import { hasSilentProxy, runningProxies } from './packing-state.js';

/** Every kind of notice, in the order in which they are shown. A warning calls for action, and advice does not. */
export const NOTICE_LEVELS = {
  outage: 'warning',
  stopping: 'advice',
  no_status: 'warning',
  stall: 'warning',
  redis_full: 'warning',
  damage: 'warning',
  set_aside: 'warning',
  direct_clients: 'warning',
  silent_proxy: 'warning',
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

const STALL_SECONDS = 2;
const DAMAGE =
  'Some packed data is damaged or missing, so these figures may be off. Run shardlet verify to see which.';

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

export function describeStall(seconds: number): string | undefined {
  if (seconds < STALL_SECONDS) return undefined;
  return `A client has been waiting for a reply for ${formatCount(seconds)} s. Look for a slow command, a script or CLIENT PAUSE on Redis.`;
}

function nameOf({ host, pid }: Report): string {
  return `proxy on ${host} (process ${pid})`;
}

/** Once the roster has dropped a proxy, its report is gone, and with that its name. */
function describeSilence(facts: Facts): string | undefined {
  if (!hasSilentProxy(facts)) return undefined;
  const silent = facts.reports.find(({ proxy, silentSince }) => proxy && silentSince);
  return (
    `${silent ? `The ${nameOf(silent)}` : 'A proxy'} has fallen silent, so the keys that it was using stay plain. ` +
    'If it is suspended, let it go on or end it. Otherwise the other proxies close its connections within about ten seconds, if they may run CLIENT KILL.'
  );
}

function describeFailingJobs({ reports }: Facts): string[] {
  return reports.flatMap((report) =>
    (report.proxy?.failingJobs ?? []).map(
      ({ job, since }) =>
        `The background job "${job}" of the ${nameOf(report)} has been failing since ${formatTime(since)}. Its log says why.`,
    ),
  );
}

/** A proxy adds the kinds that are left out here, which concern only itself. */
export function noticesOf(facts: Facts): Notice[] {
  const texts: Partial<Record<NoticeKind, string[] | string | undefined>> = {
    stall: describeStall(Math.max(0, ...runningProxies(facts).map((proxy) => proxy.longestWaitSeconds))),
    silent_proxy: describeSilence(facts),
    redis_full: facts.memoryFull,
    damage: facts.hasDamage ? DAMAGE : undefined,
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
