import { setTimeout as sleep } from 'node:timers/promises';
import { Random } from '../support/differential/random.js';
import { programOf, type ServerName } from '../support/programs.js';
import { writeConfig } from '../support/servers.js';
import type { Command } from '../support/wire.js';
import { drawLastingMode } from './changes.js';
import { FAULTS } from './faults.js';
import { runTool, times } from './helpers.js';
import { Load } from './load.js';
import { NAMESPACES, PREFIXES, Rig, USER } from './rig.js';

/** Lets clients get back to work between two faults, however late the run is. */
const MIN_CALM_MS = 100;

/**
 * What Redis says of a write in the modes that the faults put it in, and what docs/errors.md gives for the moment after
 * a user's rules have changed on Redis itself.
 */
const REFUSALS = /^-(OOM|NOREPLICAS|MISCONF|NOPERM Shardlet: this user has no permissions) /;

export interface Plan {
  seed: number;
  /** By default, the one that all tests use. */
  server?: ServerName;
  faults: number;
  /** The faults are spread over this time. The run is longer if they do not fit. */
  seconds: number;
  operationsPerSecond: number;
  afterFault?(injected: number, rig: Rig, load: Load): Promise<void>;
}

export interface Report {
  faults: Record<string, number>;
  outcomes: Load['outcomes'];
  packed: number;
  /** How many trained codings were seen in all. */
  codings: number;
}

/** Every fault as often as its share says, in random order, round after round. */
function* schedule(random: Random): Generator<(typeof FAULTS)[number], never> {
  for (;;) {
    const round = FAULTS.flatMap((fault) => times(fault.share, () => fault));
    while (round.length > 0) yield* round.splice(random.below(round.length), 1);
  }
}

async function injectFaults(
  plan: Plan,
  rig: Rig,
  load: Load,
  signal: AbortSignal,
): Promise<Report['faults']> {
  const counts: Report['faults'] = {};
  const faults = schedule(new Random(plan.seed));
  const start = Date.now();
  for (let serial = 1; serial <= plan.faults; serial++) {
    const due = start + (1000 * plan.seconds * serial) / plan.faults;
    await sleep(Math.max(due - Date.now(), MIN_CALM_MS), undefined, { signal });
    const { kind, inject } = faults.next().value;
    try {
      await inject(rig, new Random(plan.seed - serial), serial);
      await rig.recovered();
      await rig.noteCodings();
    } catch (cause) {
      throw new Error(`fault ${serial} (${kind}) with seed ${plan.seed}: ${cause}`, { cause });
    }
    counts[kind] = (counts[kind] ?? 0) + 1;
    await plan.afterFault?.(serial, rig, load);
  }
  return counts;
}

/** Injects faults under load. Throws if a history is not linearizable or `verify` finds damage. */
export async function runCampaign(plan: Plan): Promise<Report> {
  const random = new Random(-plan.seed);
  const rig = await Rig.start(programOf(plan.server), random.chance(0.25) ? 2 : 1);
  await rig.setMode(drawLastingMode(random));
  const isTracked = random.chance(0.4);
  const opening = (random: Random, protocol: number): Command[] => [
    ...(random.chance(0.4) ? [['AUTH', USER[0], USER[2].slice(1)]] : []),
    ...(random.chance(0.2) ? [['CLIENT', 'ID']] : []),
    // Under RESP2 with no REDIRECT, Redis tracks the client's keys and sends it nothing.
    ...(isTracked && protocol === 2 && random.chance(0.3)
      ? [['CLIENT', 'TRACKING', 'ON', ...random.maybe('BCAST'), ...random.maybe('NOLOOP')]]
      : []),
  ];
  const ports = rig.sides.map(({ proxy }) => proxy.port);
  const load = new Load(ports, {
    ...plan,
    prefixes: PREFIXES,
    db: random.pick([0, 0, 3]),
    opening,
    refusals: REFUSALS,
  });
  const ending = new AbortController();
  const injecting = injectFaults(plan, rig, load, ending.signal).finally(() => load.stop());
  try {
    const [faults] = await Promise.all([injecting, load.running]);
    await load.readEverything();
    const config = writeConfig({ upstream: rig.url, namespaces: NAMESPACES });
    await runTool('verify', config);
    await runTool('compact', config);
    await load.readEverything();
    await runTool('verify', config);
    return { faults, outcomes: load.outcomes, packed: load.packed, codings: rig.codings.size };
  } finally {
    // A fault under way may be about to start a server, which has to be stopped too.
    ending.abort();
    await Promise.allSettled([injecting]);
    await rig.stop();
  }
}
