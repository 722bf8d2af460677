import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { Failure } from '../../src/common/failure.js';
import { parseUpstream } from '../../src/config/address.js';
import { loadConfig, withPassword } from '../../src/config/load.js';
import { planReload, reloadableSettings } from '../../src/config/reload.js';
import { configSchema } from '../../src/config/schema.js';
import { scratchDir } from '../support/scratch.js';

const UPSTREAM = 'upstream: redis://:hunter2@127.0.0.1:7000\n';
const folder = scratchDir();
const file = join(folder, 'config.yaml');

function load(contents: string | Buffer) {
  writeFileSync(file, contents);
  return loadConfig(file);
}

function mistakeIn(contents: string | Buffer) {
  try {
    load(contents);
  } catch (error) {
    expect(error).toBeInstanceOf(Failure);
    expect((error as Failure).message).not.toMatch(/hunter|ter2/);
    return (error as Failure).message.replaceAll(file, 'FILE');
  }
  throw new Error('The config was accepted.');
}

beforeAll(() => {
  for (const name of ['one', 'other']) {
    const request = `req -x509 -newkey ed25519 -nodes -subj /CN=${name} -keyout ${name}.key -out ${name}.crt`;
    execFileSync('openssl', request.split(' '), { cwd: folder, stdio: 'ignore' });
  }
});

describe('a config as people save it', () => {
  const text = `listen: 7001\n# keys\n${UPSTREAM}namespaces:\n  - "*:x"\n  - café\nprotectedMode: no\n`;

  test.each([
    ['LF', text],
    ['CRLF', text.replaceAll('\n', '\r\n')],
    ['CR', text.replaceAll('\n', '\r')],
    ['a byte-order mark', `\ufeff${text}`],
    ['document markers', `---\n${text}...\n`],
  ])('%s', (_, contents) => {
    expect(load(contents)).toMatchObject({
      listen: { host: '127.0.0.1', port: 7001 },
      upstream: 'redis://:hunter2@127.0.0.1:7000',
      namespaces: ['*:x', 'caf\xc3\xa9'],
      protectedMode: false,
    });
  });

  test('patterns that look like other values stay as written', () => {
    const { namespaces } = load(`${UPSTREAM}namespaces: [007, 1e3, 1.50, null, true, user:*]`);
    expect(namespaces).toEqual(['007', '1e3', '1.50', 'null', 'true', 'user:*']);
  });

  test('a list may be commented out', () => {
    expect(load(`${UPSTREAM}namespaces:\n  # - user:*\n`).namespaces).toEqual([]);
  });

  test.each([
    ['localhost:7001', { host: 'localhost', port: 7001 }],
    ['"[::1]:7001"', { host: '::1', port: 7001 }],
    ['/run/shardlet.sock', { path: '/run/shardlet.sock' }],
    ['./shardlet.sock', { path: join(folder, 'shardlet.sock') }],
  ])('listen: %s', (address, expected) => {
    expect(load(`${UPSTREAM}listen: ${address}`).listen).toEqual(expected);
  });

  test('TLS files are found next to the config', () => {
    const { tls } = load(`${UPSTREAM}tls: { cert: one.crt, key: one.key }`);
    expect(tls?.cert).toEqual(readFileSync(join(folder, 'one.crt')));
  });
});

describe('a mistake is named with its line', () => {
  test.each([
    ['workers: 1\n```\n', 3, 'remove the Markdown fence'],
    ['namespaces:\n  - *', 3, 'put quotes around'],
    ['namespaces:\n  - *:x', 3, 'put quotes around'],
    ['namespaces:\n  - a\n  - {user}:*', 4, 'put quotes around'],
    ['namespaces:\n  - !a', 3, 'put quotes around'],
    ['namespaces:\n  - user:', 3, 'expected a key pattern in quotes'],
    ['namespaces:\n  - ""', 3, 'expected a key pattern'],
    ['namespaces:\n  - "!"', 3, 'expected a key pattern'],
    ['namespaces:\n  - "*"\n  - "! a"', 4, 'with no space'],
    ['namespaces:\n  - "* !a"', 3, 'an entry of its own'],
    ['namespaces:\n  - "!a*"\n  - ab', 4, 'an exclusion always wins'],
    ['knownClients: "*"', 2, 'expected a list of clients'],
    ['knownClients:\n  - billing', 3, 'fields of CLIENT LIST'],
    ['knownClients:\n  - name=a name=b', 3, 'fields of CLIENT LIST'],
    ['knownClients:\n  - addr=10.0.0.7', 3, 'addr has a port too'],
    ['namespaces: user:*', 2, 'expected a list'],
    ['namespaces:\n\t- a', 3, 'spaces, not tabs'],
    ['namespaces:\n\u00a0 - a', 3, 'no-break'],
    ['namespaces:\n  - a\n  - b\n  - a', 5, 'listed twice'],
    ['namespaces:\n  - a\n    - b', 3, 'the next line continues'],
    ['namespaces:\n  - a, b', 3, 'no comma'],
    ['namespaces:\n  - “a”', 3, 'straight quotes'],
    ['namespaces:\n  - "a\nworkers: 2\n', 3, 'never closed'],
    ['namespaces:\n  - "a\\*"', 3, 'single quotes'],
    ['namespace: [a]', 2, 'namespace: unknown setting; did you mean namespaces?'],
    ['max_clients: 5', 2, 'did you mean maxClients?'],
    ['password: hunter2', 2, 'unknown setting; expected one of listen, upstream'],
    ['upstreamTls:\n  verfy: false', 3, 'upstreamTls.verfy: unknown setting; did you mean verify?'],
    ['workers: 1\nworkers: 2', 3, 'given twice'],
    ['workers: 0', 2, 'expected a whole number from 1'],
    ['maxBulkBytes: 512mb', 2, 'expected a whole number'],
    ['listen: 70000', 2, 'expected host:port'],
    ['listen: redis://:hunter2@127.0.0.1:7001', 2, 'expected host:port'],
    ['protectedMode: maybe', 2, 'expected true or false'],
    ['logLevel: loud', 2, 'expected one of debug, info'],
    ['tls:', 2, 'cert, key, ca'],
    ['tls:\n  cert: one.crt\n  key: lost.key', 4, 'no such file'],
    ['tls:\n  cert: one.crt\n  key: "-----BEGIN hunter2"', 4, 'expected the path of a PEM file'],
    ['tls:\n  cert: one.crt\n  key: other.key', 2, 'expected a certificate and its unencrypted key'],
    ['upstreamTls:\n  cert: one.crt', 2, 'both cert and key'],
  ])('%j', (text, line, expected) => {
    const message = mistakeIn(UPSTREAM + text);
    expect(message).toMatch(new RegExp(`^FILE:${line}: .*$`));
    expect(message).toContain(expected);
  });

  test.each([
    ['', 'upstream: expected the URL of Redis'],
    [`\`\`\`yaml\n${UPSTREAM}\`\`\`\n`, 'remove the Markdown fence'],
    [`  ~~~\n  ${UPSTREAM}  ~~~\n`, 'remove the Markdown fence'],
    ['upstream: 127.0.0.1:7000', 'must look like redis://'],
    ['upstream: redis://:hun#ter2@127.0.0.1', '%23'],
    ['upstream:redis://:hunter2@127.0.0.1\nworkers: 2', 'a space after the colon'],
    ['upstream = redis://:hunter2@127.0.0.1', 'expected lines of "name: value"'],
    ['redis://:hunter2@127.0.0.1: 7000', 'unknown setting'],
  ])('%j', (text, expected) => {
    const message = mistakeIn(text);
    expect(message).toMatch(/^FILE:1: /);
    expect(message).toContain(expected);
  });

  test('several are reported at once', () => {
    const places = mistakeIn(`${UPSTREAM}workers: x\nlistne: 1\nhtp: 2`).match(/^FILE:\d/gm);
    expect(places).toEqual(['FILE:2', 'FILE:3', 'FILE:4']);
  });

  test('a file in another encoding is refused', () => {
    expect(mistakeIn(Buffer.from(`\ufeff${UPSTREAM}`, 'utf16le'))).toContain('expected a UTF-8 text file');
  });
});

test.each([
  ['redis://127.0.0.1:7000', 'default'],
  ['rediss://app:o@ld@127.0.0.1:7000', 'app'],
  ['redis://app@127.0.0.1', 'app'],
  ['unix:///run/a@b.sock', 'default'],
  ['redis+sentinel://127.0.0.1:7000,127.0.0.1:7001/main?sentinelPassword=a@b', 'default'],
])('a password of any characters goes into %s', (url, username) => {
  const password = 'p@ss:/?#%&$1 é';
  expect(parseUpstream(withPassword(url, password))).toEqual({
    ...parseUpstream(url),
    credentials: { username, password },
  });
});

describe('a reload', () => {
  const withTls = (name: string) => load(`${UPSTREAM}tls: { cert: ${name}.crt, key: ${name}.key }`);

  test('keeps what needs a restart, and names it', () => {
    const running = load(`${UPSTREAM}http: 7002`);
    const plan = planReload(running, load(`${UPSTREAM}listen: 7003\nmaxClients: 5`));
    expect(plan).toEqual({ config: { ...running, maxClients: 5 }, needRestart: ['listen', 'http'] });
  });

  test('renews a certificate, but does not turn TLS off', () => {
    expect(planReload(withTls('one'), withTls('other'))).toEqual({
      config: withTls('other'),
      needRestart: [],
    });
    expect(planReload(withTls('one'), load(UPSTREAM))).toEqual({
      config: withTls('one'),
      needRestart: ['tls'],
    });
  });
});

test('docs/configuration.md lists every setting, with its default and whether it reloads', () => {
  const page = readFileSync(new URL('../../docs/configuration.md', import.meta.url), 'utf8');
  const rows = [...page.matchAll(/^\| `([\w.]+)` +\| (?:`(.*?)`)? *\| (yes|no) /gm)];

  const declared = Object.entries(configSchema('.').shape).flatMap(([name, schema]) => {
    const section = 'unwrap' in schema && schema.unwrap();
    const inner = section && 'shape' in section ? Object.keys(section.shape) : [];
    return inner.length > 0 ? inner.map((part) => `${name}.${part}`) : [name];
  });
  expect(rows.map(([, name]) => name)).toEqual(declared);

  const base = `${UPSTREAM}upstreamTls:\n  servername: redis\n`;
  const defaults = load(base);
  for (const [, name, stated, reloads] of rows) {
    const [top, part] = name.split('.') as [never, string?];
    expect(reloadableSettings.includes(top), name).toBe(reloads === 'yes');
    if (stated) expect(load(`${base}${part ? `  ${part}` : top}: ${stated}`), name).toEqual(defaults);
    else if (!base.includes(`${part ?? top}:`)) expect(defaults, name).not.toHaveProperty(name);
  }
});
