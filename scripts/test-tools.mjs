// Installs the programs that the tests run, other than the server.
import { installTools, redisPackages, works } from './setup.mjs';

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

installTools(tools.filter(({ check }) => !works(...check)));
