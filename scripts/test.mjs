// `npm test`: gets what the tests need, builds, and passes its arguments on to vitest.
import { spawnSync } from 'node:child_process';
import { findRedisServer, installAndBuild, installTools, ROOT, redisPackages, works } from './setup.mjs';

const everywhere = (name) => ({ 'apt-get': name, dnf: name, apk: name });
const redisTools = { ...redisPackages, 'apt-get': 'redis-tools' };

const tools = [
  { name: 'redis-cli', check: ['redis-cli', '--version'], packages: redisTools },
  { name: 'redis-benchmark', check: ['redis-benchmark', '--version'], packages: redisTools },
  { name: 'openssl', check: ['openssl', 'version'], packages: everywhere('openssl') },
  { name: 'git', check: ['git', '--version'], packages: everywhere('git') },
  { name: 'ps', check: ['ps', '-p', '1'], packages: everywhere('procps') },
  { name: 'chromium', check: ['chromium', '--version'], packages: everywhere('chromium') },
  {
    name: 'redis-py',
    check: ['/usr/bin/python3', '-c', 'import redis'],
    packages: { ...everywhere('python3-redis'), apk: 'py3-redis' },
  },
];

installAndBuild();
const env = { ...process.env, SHARDLET_REDIS_SERVER: findRedisServer() };
installTools(tools.filter(({ check }) => !works(...check)));

const vitest = ['node_modules/vitest/vitest.mjs', 'run', ...process.argv.slice(2)];
process.exit(spawnSync(process.execPath, vitest, { cwd: ROOT, env, stdio: 'inherit' }).status ?? 1);
