// The servers that `npm run test:matrix -- --download` unpacks.
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { REDIS_SERVER, versionOf } from './servers.js';

export const SERVER_NAMES = ['redis-7', 'redis-8', 'valkey-8', 'valkey-9'] as const;
export type ServerName = (typeof SERVER_NAMES)[number];

/** With no name, the server that all tests use. */
export function programOf(name?: ServerName): string {
  return name ? fileURLToPath(new URL(`../../.cache/servers/${name}/server`, import.meta.url)) : REDIS_SERVER;
}

export function installedServers(): ServerName[] {
  return SERVER_NAMES.filter((name) => existsSync(programOf(name)));
}

/** One of the installed servers that are newer and can load this one's snapshot, or else the same. */
export function successorOf(program: string, choice: number): string {
  const version = versionOf(program);
  const loadsIt = (name: ServerName): boolean =>
    /v=7\.[02]\./.test(version) ? name !== 'redis-7' : /Valkey.* v=8\./.test(version) && name === 'valkey-9';
  const newer = installedServers().filter(loadsIt);
  return newer.length > 0 ? programOf(newer[choice % newer.length]) : program;
}
