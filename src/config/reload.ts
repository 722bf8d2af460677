import { isDeepStrictEqual } from 'node:util';
import type { Config } from './schema.js';

/** The settings that a running proxy takes up on SIGHUP. */
export const reloadableSettings: readonly (keyof Config)[] = [
  'namespaces',
  'knownClients',
  'protectedMode',
  'backgroundCompaction',
  'backgroundPercent',
  'migrationTimeoutSeconds',
  'drainSeconds',
  'logLevel',
  'maxClients',
  'maxBulkBytes',
  'maxOutputBytes',
  'tls',
];

export interface ReloadPlan {
  /** The running config, with the changes that can be made now. */
  config: Config;
  needRestart: (keyof Config)[];
}

export function planReload(running: Config, wanted: Config): ReloadPlan {
  const switchesTls = !running.tls !== !wanted.tls || !running.tls?.ca !== !wanted.tls?.ca;
  const names = Object.keys({ ...running, ...wanted }) as (keyof Config)[];
  const needRestart = names
    .filter((name) => !isDeepStrictEqual(running[name], wanted[name]))
    .filter((name) => !reloadableSettings.includes(name) || (name === 'tls' && switchesTls));
  const kept = Object.fromEntries(needRestart.map((name) => [name, running[name]]));
  return { config: { ...wanted, ...kept }, needRestart };
}
