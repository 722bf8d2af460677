import { sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { Namespace } from '../common/namespace.js';
import type { PlainCount } from '../engine/calls/inspection.js';
import type { StoreSummary } from '../engine/calls/stores.js';
import { describeHold } from '../engine/direct-clients.js';
import type { Engine } from '../engine/engine.js';
import type { DirectReport } from '../engine/heartbeat.js';
import type { Member } from '../engine/member.js';
import { VALUE_TYPES } from '../format/items.js';
import { printableNamespace } from './display.js';
import type { Facts, NamespaceState, NamespaceStatus, SetAside } from './facts.js';
import { progressOf } from './lease.js';
import { readMemory } from './memory.js';
import { type Notice, noticesOf } from './notices.js';
import { unpaced } from './pace.js';
import { type Packing, packingOf } from './packing-state.js';
import { databasesOf, nameOf, stepsOver } from './places.js';
import { readReports } from './reports.js';
import { Skips } from './skips.js';
import { totalOf, type Weight, weigh } from './weigh.js';

/** The one state that the page, `shardlet status` and the metrics show. */
export interface Status extends Facts {
  packing: Packing;
  notices: Notice[];
}

/** What this member and each other one has seen of direct clients, and the namespaces that it holds back for them. */
function sightingsOf({ engines, held, directClients }: Member): { held: Bytes[]; direct: DirectReport }[] {
  const others = engines[0].view.others.flatMap(({ held = [], direct }) => (direct ? { held, direct } : []));
  const weight = ({ count, isBlind }: DirectReport): number => count + (isBlind ? 0.5 : 0);
  return [{ held, direct: directClients.report }, ...others].sort(
    (a, b) => weight(b.direct) - weight(a.direct),
  );
}

export function stateOf(member: Member, pattern: Bytes): NamespaceState {
  const views = member.engines.map((engine) => engine.view);
  const wants = [member, ...views.flatMap((view) => view.others)].some(({ wanted }) =>
    wanted.includes(pattern),
  );
  if (!wants) return 'retired';
  return views.every((view) => view.packing.includes(pattern)) ? 'packing' : 'waiting';
}

function hindranceOf({ engines }: Member, state: NamespaceState): string | undefined {
  if (state === 'packing') return undefined;
  if (state === 'retired')
    return 'No running proxy lists it, so new keys stay plain. Add it to namespaces, or run shardlet eject.';
  return engines.some(({ view }) => view.callsRoll)
    ? 'Packing waits for a proxy that has fallen silent. Stop that proxy, or let it go on.'
    : 'Packing waits until every proxy knows the namespace and any eject has ended. If that lasts, look in the logs for namespaces that overlap.';
}

function evictionAdviceOf({ engines, served }: Member): string | undefined {
  const policies = served.length > 0 ? engines.map(({ view }) => view.eviction) : [];
  if (policies.includes('all'))
    return 'Under an allkeys maxmemory-policy, big keys stay plain, as Redis could evict a part of one. Under a volatile policy or noeviction, they are packed too.';
  if (policies.includes('volatile'))
    return 'Under a volatile maxmemory-policy, big keys that have an expiry stay plain, as Redis could evict a part of one. Under noeviction, they are packed too.';
  return undefined;
}

/** The stores that clients can reach, and a count of what they cannot. */
async function survey(engine: Engine): Promise<SetAside & { live: StoreSummary[]; hasDamage: boolean }> {
  const byName = new Map<string, StoreSummary>();
  let values = 0;
  let hasBroken = false;
  for await (const step of stepsOver(engine, 'maintenance.places.list', { countsAside: true }, unpaced)) {
    for (const store of step.found) byName.set(nameOf(store), store);
    values += step.valuesAside;
    // A big key that has no manifest at all may have been evicted.
    hasBroken ||= step.broken.some(({ missing }) => !missing);
  }
  const stores = [...byName.values()];
  const live = stores.filter(({ orphan }) => !orphan);
  return {
    live,
    hasDamage: hasBroken || live.some(({ lacksParts }) => lacksParts),
    values,
    bigKeys: stores.filter(({ isAside }) => isAside).length,
  };
}

async function plainCountsOf(engine: Engine): Promise<PlainCount[]> {
  const all: PlainCount[] = [];
  for (const db of await databasesOf(engine))
    all.push(...(await engine.call('maintenance.inspect.plainKeys', { db })).counts);
  return all;
}

export function ratioOf({ bytes, plainBytes }: Pick<Weight, 'bytes' | 'plainBytes'>): number | undefined {
  return bytes > 0 ? Number((plainBytes / bytes).toFixed(2)) : undefined;
}

async function namespacesOf(
  member: Member,
  found: StoreSummary[][],
  skips: Skips,
): Promise<NamespaceStatus[]> {
  const { engines, served } = member;
  const holds = new Map(
    sightingsOf(member)
      .flatMap(({ held, direct }) => held.map((name) => [name, direct] as const))
      .reverse(),
  );
  for (const { pattern } of served) holds.delete(pattern);
  const plainCounts = (await Promise.all(engines.map(plainCountsOf))).flat();
  const namespaces: NamespaceStatus[] = [];
  for (const { pattern, prefix } of [
    ...served,
    ...[...holds.keys()].sort().map((name) => new Namespace(name)),
  ]) {
    const own = found.map((all) => all.filter((store) => store.namespace === pattern));
    const packed = totalOf(
      await Promise.all(
        engines.map((engine, at) => weigh({ member, engine, prefix: prefix.length, skips }, own[at])),
      ),
    );
    const plain = totalOf(plainCounts.flatMap((one) => (one.pattern === pattern ? one.byType : [])));
    const hold = holds.get(pattern);
    const state = hold ? 'waiting' : stateOf(member, pattern);
    namespaces.push({
      pattern: printableNamespace(pattern),
      state,
      hindrance: hold ? describeHold(hold) : hindranceOf(member, state),
      entries: sumOf(own.flat(), (store) => store.count),
      collections: own.flat().filter((store) => store.kind !== 'strings').length,
      keys: VALUE_TYPES.map((type) => ({
        type,
        packed: Math.round(packed[type]),
        plain: Math.round(plain[type]),
      })),
      bytes: Math.round(packed.bytes),
      plainBytes: Math.round(packed.plainBytes),
      ratio: ratioOf(packed),
    });
  }
  return namespaces;
}

/** Entries are counted by the stores' manifests. The rest comes from a few shards and a few plain keys. */
export async function readStatus(member: Member): Promise<Status> {
  const surveys = await Promise.all(member.engines.map(survey));
  const skips = new Skips();
  const namespaces = await namespacesOf(
    member,
    surveys.map(({ live }) => live),
    skips,
  );
  const { reports, cpu } = await readReports(member);
  const ofTool = reports.find(({ compacting, silentSince }) => compacting && !silentSince)?.compacting;
  const progress = ofTool ?? (await progressOf(member.engines[0], 'compact'));
  const facts: Facts = {
    ...(await readMemory(member.engines)),
    namespaces,
    evictionAdvice: evictionAdviceOf(member),
    cpu,
    reports: reports.map(({ compacting: _, ...report }) => report),
    awaitsLostProxy: member.engines.some(({ view }) => view.callsRoll),
    directClients: { ...sightingsOf(member)[0].direct, settings: undefined },
    hasDamage: skips.count > 0 || surveys.some(({ hasDamage }) => hasDamage),
    setAside: {
      values: sumOf(surveys, ({ values }) => values),
      bigKeys: sumOf(surveys, ({ bigKeys }) => bigKeys),
    },
    // After its first word, a phase names what it works on, which may be a key.
    background: progress && { ...progress, phase: progress.phase.split(' ', 1)[0] },
  };
  return { ...facts, packing: packingOf(facts), notices: noticesOf(facts) };
}
