// What Redis and a proxy count.
import { infoNumber } from '../../src/common/info.js';
import { HOST } from './servers.js';
import type { WireClient } from './wire.js';

export async function figureOf(direct: WireClient, name: string): Promise<number> {
  return infoNumber(await direct.call<string>('INFO'), name);
}

/** How many commands with these names Redis has run, the engine's included. */
export async function callsOf(direct: WireClient, names = '.+'): Promise<number> {
  const info = await direct.call<string>('INFO', 'commandstats');
  const lines = info.matchAll(new RegExp(`^cmdstat_(?:${names}):calls=(\\d+)`, 'gm'));
  return [...lines].reduce((sum, [, calls]) => sum + Number(calls), 0);
}

/** Reads a proxy's metrics once, and returns a function that gives each by its name less `shardlet_`. */
export async function metricsOf(http: number): Promise<(name: string) => number> {
  const text = await (await fetch(`http://${HOST}:${http}/metrics`)).text();
  return (name) => Number(new RegExp(`^shardlet_${name} (.*)$`, 'm').exec(text)?.[1]);
}
