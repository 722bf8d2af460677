// Runs the net, the campaign, the soak or the backlog run with what vitest gives the tests: a scratch folder, a bundle and a server.
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { setup as bundle } from '../support/bundle.js';
import { setup as scratch } from '../support/scratch.js';

const PROGRAMS: Record<string, string> = {
  net: './replay.js',
  campaign: '../faults/replay.js',
  soak: './soak.js',
  backlog: '../backlog/main.js',
};

const [name] = process.argv.splice(2, 1);
const oldest = fileURLToPath(new URL('../../.cache/servers/redis-7/server', import.meta.url));
if (existsSync(oldest)) process.env.SHARDLET_REDIS_SERVER ??= oldest;
process.on('exit', scratch());
process.on('SIGINT', () => process.exit(130)).on('SIGTERM', () => process.exit(143));
// The runs of a soak share its bundle.
if (!process.env.SHARDLET_CLI && !process.env.TEST_BUNDLE) await bundle();
await import(PROGRAMS[name]);
process.exit();
