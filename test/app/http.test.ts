import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { pino } from 'pino';
import { type Browser, chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { renderPage } from '../../src/app/http/page.js';
import { type Observed, startHttp } from '../../src/app/http/server.js';
import { mergeSnapshots, observeLatency, takeSnapshot } from '../../src/common/stats.js';
import { NOTICE_LEVELS } from '../../src/maintenance/notices.js';
import type { Status } from '../../src/maintenance/status.js';
import { ownClient } from '../faults/fixtures.js';
import { makeCertificates } from '../support/certificates.js';
import { startCluster } from '../support/cluster.js';
import { startNode } from '../support/nodes.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { startSentinelGroup } from '../support/sentinel.js';
import { freePort, startProxy, startRedis } from '../support/servers.js';

const MARKUP = '<img src=x>"\\é\n*';
const status: Status = {
  usedMemory: 3 * 2 ** 20,
  residentMemory: 40 * 2 ** 20,
  maxMemory: 2 ** 30,
  memoryFull: undefined,
  memoryAdvice: 'Redis holds more than it uses.',
  evictionAdvice: undefined,
  directClients: { count: 0 },
  setAside: { values: 0, bigKeys: 0 },
  namespaces: [
    {
      pattern: MARKUP,
      state: 'packing',
      entries: 12_345,
      bytes: 1024,
      plainBytes: 4096,
      collections: 2,
      ratio: 4,
      keys: [{ type: 'hash', packed: 1200, plain: 30 }],
    },
    {
      pattern: 'new:*',
      state: 'waiting',
      hindrance: 'It <b>waits</b>.',
      entries: 3,
      bytes: 511,
      plainBytes: 100,
      collections: 0,
      ratio: 0.2,
      keys: [],
    },
  ],
  background: { phase: 'packing', done: 1, total: 4 },
  cpu: { cores: 0.42, shardletShare: 0.25, includesOtherFunctions: false, seconds: 5 },
  packing: { state: 'waiting', plainKeys: 30, text: 'Plain keys: about 30.' },
  notices: [
    { kind: 'not_packing', text: 'new:*: It <b>waits</b>.' },
    { kind: 'resident_memory', text: 'Redis holds more than it uses.' },
  ],
};

let browser: Browser;
beforeAll(async () => {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium']).toString().trim();
  browser = await chromium.launch({ executablePath, args: ['--disable-quic'] });
});
afterAll(() => browser.close());

async function serve(proxy: () => Observed | undefined) {
  const port = await freePort();
  const server = await startHttp({ host: '127.0.0.1', port }, proxy, pino({ level: 'silent' }));
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${port}`;
}

const observed = (parts: Partial<Observed> = {}) => ({
  health: () => ({ canServe: true, outages: [] }),
  snapshot: takeSnapshot,
  status: async () => status,
  ...parts,
});

async function open(url: string, width = 1000) {
  const page = await browser.newPage({ viewport: { width, height: 600 } });
  onTestFinished(() => page.close());
  await page.clock.install();
  await page.goto(url);
  return page;
}

const textOf = async (url: string) => (await fetch(url)).text();
const codeOf = async (url: string, method = 'GET') => (await fetch(url, { method })).status;

describe('with given figures', () => {
  test('a starting proxy is alive but not ready', async () => {
    const url = await serve(() => undefined);
    expect(await codeOf(`${url}/healthz`)).toBe(200);
    expect(await codeOf(`${url}/readyz?verbose`)).toBe(503);
    expect(await textOf(`${url}/metrics`)).toContain('shardlet_ready 0');
    expect(await textOf(url)).toContain('The proxy is starting.');
    expect(await codeOf(`${url}/other`)).toBe(404);
    expect(await codeOf(url, 'POST')).toBe(405);
  });

  test('docs/monitoring.md lists every metric, with its help', async () => {
    const metrics = await textOf(`${await serve(observed)}/metrics`);
    const rows = [...metrics.matchAll(/^# HELP shardlet_(\w+) (.*)/gm)].map(
      ([, name, help]) => `- \`${name}\`: ${help}`,
    );
    const page = readFileSync(new URL('../../docs/monitoring.md', import.meta.url), 'utf8');
    expect(rows).toEqual(page.split('## Metrics')[1].match(/^- `\w+`: .*/gm));
  });

  test('docs/monitoring.md explains every kind of notice', () => {
    const page = readFileSync(new URL('../../docs/monitoring.md', import.meta.url), 'utf8');
    const rows = [...page.matchAll(/^\| `(\w+)` \| (warning|advice) \|/gm)].map((row) => row.slice(1));
    expect(rows).toEqual(Object.entries(NOTICE_LEVELS));
  });

  test('labels are escaped, and the histogram adds up over workers', async () => {
    for (const seconds of [0.0004, 0.0005, 0.02, 3]) observeLatency(seconds);
    const snapshot = () => mergeSnapshots([takeSnapshot(), takeSnapshot()]);
    const metrics = await textOf(`${await serve(() => observed({ snapshot }))}/metrics`);
    expect(metrics.split('\n')).toEqual(
      expect.arrayContaining([
        String.raw`shardlet_namespace_entries{namespace="<img src=x>\"\\é\n*"} 12345`,
        'shardlet_namespace_ratio{namespace="new:*"} 0.2',
        'shardlet_compaction_progress_ratio 0.25',
        'shardlet_redis_resident_bytes 41943040',
        'shardlet_upstream_latency_seconds_bucket{le="0.00025"} 0',
        'shardlet_upstream_latency_seconds_bucket{le="0.0005"} 4',
        'shardlet_upstream_latency_seconds_bucket{le="1"} 6',
        'shardlet_upstream_latency_seconds_bucket{le="+Inf"} 8',
        'shardlet_upstream_latency_seconds_count 8',
      ]),
    );
  });

  test('requests share one reading, and a stalled Redis does not stall them', async () => {
    const stalled = vi.fn(() => new Promise<Status>(() => {}));
    const url = await serve(() => observed({ status: stalled }));
    const [metrics, page] = await Promise.all([textOf(`${url}/metrics`), textOf(url)]);
    expect(stalled).toHaveBeenCalledOnce();
    expect(metrics).toContain('shardlet_clients 0');
    expect(metrics).not.toContain('shardlet_redis_used_bytes');
    expect(page).toContain('Redis is slow to answer.');
  });

  test('the page shows them as text, and loads nothing else', async () => {
    let snapshot = mergeSnapshots([]);
    const url = await serve(() => observed({ snapshot: () => snapshot }));
    snapshot = mergeSnapshots([]);
    snapshot.stats.rewrittenCommands = 1_234_567;
    snapshot.latency.buckets.splice(2, 3, 60, 35, 5);

    const page = await browser.newPage({ viewport: { width: 380, height: 800 } });
    const requested = new Set();
    const complaints: string[] = [];
    page.on('request', (request) => requested.add(request.url()));
    page.on('console', (message) => complaints.push(message.text()));
    await page.goto(url);

    const cells = (selector: string) => page.locator(selector).locator('> *').allTextContents();
    expect(await cells('#namespaces tbody tr:first-child')).toEqual([
      MARKUP,
      'packing',
      '12,345',
      '2',
      '4.0 KiB',
      '1.0 KiB',
      '4.0x',
      '75%',
    ]);
    expect(await cells('#keys tbody tr')).toEqual([MARKUP, 'hash', '1,200', '30']);
    expect(await cells('#namespaces tbody tr:last-child')).toContain('none yet');
    expect(await page.getByRole('alert').textContent()).toBe('new:*: It <b>waits</b>.');
    expect(await page.getByRole('note').textContent()).toBe(status.memoryAdvice);
    expect((await page.locator('.totals dd').allInnerTexts()).slice(0, 3)).toEqual([
      '2.6 KiB\nof 4.1 KiB, a ratio of 2.7',
      '3.0 MiB\n40.0 MiB resident, limit 1.0 GiB',
      "42%\nof a core, 25% of it Shardlet's",
    ]);
    expect(await cells('#traffic tbody tr:first-child')).toContain('1,234,567');
    expect(await page.locator('#latency td:last-child').allTextContents()).toEqual([
      '≤ 0.25 ms',
      '≤ 0.5 ms',
      '≤ 1 ms',
    ]);
    expect([...requested]).toEqual([`${url}/`]);
    expect(complaints).toEqual([]);
    await page.close();
  });

  test('nothing on the page is too wide for a phone or a tablet', async () => {
    const snapshot = mergeSnapshots([]);
    snapshot.stats.rewrittenCommands = 123_456_789_012;
    const wide = {
      pattern: 'long:'.repeat(30),
      state: 'packing',
      entries: 1e9,
      bytes: 1e11,
      plainBytes: 1e12,
      collections: 1e7,
      ratio: 10,
      keys: [{ type: 'string', packed: 1e9, plain: 1e9 }],
    } as const;
    const page = await open(
      await serve(() =>
        observed({ snapshot: () => snapshot, status: async () => ({ ...status, namespaces: [wide] }) }),
      ),
    );
    for (const width of [320, 380, 500, 700, 840]) {
      await page.setViewportSize({ width, height: 600 });
      const spilling = await page
        .locator('html, section, td, .totals div')
        .evaluateAll((all) =>
          all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.id || one.tagName),
        );
      expect(spilling, `${width} pixels`).toEqual([]);
    }
  });

  test('a refresh keeps the scroll position and the focus, and shows when the proxy has gone', async () => {
    const snapshot = mergeSnapshots([]);
    const page = await open(await serve(() => observed({ snapshot: () => snapshot })), 380);
    await page.getByRole('link').focus();
    await page.evaluate('scrollTo(0, 500)');
    const refreshed = (selector: string) => async () => {
      await page.clock.fastForward(5000);
      return page.locator(selector).textContent();
    };

    snapshot.stats.longestWaitSeconds = 1;
    await expect.poll(refreshed('#latency p')).toBe('A client has been waiting for 1 s.');
    expect(await page.evaluate('[scrollY, document.activeElement.textContent]')).toEqual([500, 'Metrics']);
    await page.context().setOffline(true);
    await expect.poll(refreshed('.badge')).toBe('No answer');
    expect(await page.locator('#stale').innerText()).toMatch(/does not answer. What follows is from \S+Z/);
    const looks = async () => [
      await page.locator('#stale').isVisible(),
      await page.locator('main').evaluate((main) => getComputedStyle(main).opacity),
    ];
    expect(await looks()).toEqual([true, '0.4']);
    await page.context().setOffline(false);
    await expect.poll(refreshed('.badge')).toBe('Ready, but needs attention');
    expect(await looks()).toEqual([false, '1']);
  });

  test('rates count what came after the last sample, and the peak is never below them', () => {
    const sampleAt = (at: number, counts: object) => {
      const snapshot = mergeSnapshots([]);
      Object.assign(snapshot.stats, counts);
      return { at, snapshot };
    };
    const now = sampleAt(4000, { passedCommands: 1, packedKeys: 2000, unpackedKeys: 6 });
    const text = renderPage({ isReady: true, notices: [], status }, [sampleAt(0, {})], now).replace(
      /(<[^>]*>)+/g,
      ' ',
    );
    expect(text).toContain('peak 0.25');
    expect(text).toContain('Packed 500 2,000 Unpacked 1.5 6');
  });

  test('the latency of the last seconds is shown beside that of the last minutes', () => {
    const sampleAt = (at: number, quick: number, slow: number) => {
      const snapshot = mergeSnapshots([]);
      [snapshot.latency.buckets[1], snapshot.latency.buckets[11]] = [quick, slow];
      return { at, snapshot };
    };
    const samples = [sampleAt(0, 0, 0), sampleAt(290_000, 1e6, 0), sampleAt(295_000, 1e6, 5)];
    const page = renderPage({ isReady: true, notices: [], status }, samples, sampleAt(298_000, 1e6, 9));
    expect(page.replace(/(<[^>]*>)+/g, ' ')).toContain('99th percentile ≤ 250 ms ≤ 0.1 ms');
  });

  test('the packing lag is that of the slowest worker', () => {
    const workers = [3, 5].map((packingLagSeconds) => {
      const { stats, latency } = takeSnapshot();
      return { latency, stats: { ...stats, packingLagSeconds, packingBacklogKeys: 10 } };
    });
    expect(mergeSnapshots(workers).stats).toMatchObject({ packingLagSeconds: 5, packingBacklogKeys: 20 });
  });

  test('with no namespace, the page says how to begin', async () => {
    const url = await serve(() => observed({ status: async () => ({ ...status, namespaces: [] }) }));
    expect(await textOf(url)).toMatch(/shardlet analyze redis:.*Move every client.*namespaces.*SIGHUP/s);
  });

  test.each([
    ['ERR cannot decode user:secret', 'cannot be read. Run shardlet status'],
    ["NOPERM no access to the 'user:secret' key", 'cannot be read (NOPERM)'],
  ])('the error %j is not quoted', async (message, expected) => {
    const url = await serve(() => observed({ status: () => Promise.reject(new Error(message)) }));
    const [page, metrics] = [await textOf(url), await textOf(`${url}/metrics`)];
    expect(page).toContain(expected);
    expect(page + metrics).not.toContain('secret');
  });
});

describe('with a running proxy', () => {
  async function proxyOf(upstream: string, settings = {}) {
    const http = await freePort();
    const proxy = await started(startProxy({ upstream, namespaces: ['user:*'], http, ...settings }));
    return { client: await ownClient(proxy.port), url: `http://127.0.0.1:${http}` };
  }

  const upstreams = {
    'one server': async () => [(await started(startRedis())).url],
    'a Cluster': async () => [(await started(startCluster())).url],
    Sentinel: async () => [(await started(startSentinelGroup())).url],
    async TLS() {
      const certificates = makeCertificates();
      return [(await started(startNode({ certificates }))).url, { upstreamTls: certificates }];
    },
  };

  test.each(Object.keys(upstreams))('the page shows the savings on %s', async (name) => {
    const [upstream, settings] = await upstreams[name]();
    const { client, url } = await proxyOf(upstream, settings);
    for (const tag of 'abc')
      await client.call('HSET', `user:{${tag}}secret`, ...numbered('', 1000).flatMap((id) => [id, 'secret']));
    await client.call('RPUSH', 'user:{a}secrets', 'secret'.repeat(200));
    expect(await client.call('SHARDLET', 'PACK', 'user:{a}secrets')).toBe(1);
    // A slow Redis leaves the first answers without figures.
    await expect.poll(() => textOf(`${url}/metrics`)).toContain('shardlet_namespace_entries');
    const page = await open(url);
    expect(await page.getByRole('status').textContent()).toBe('Ready');
    expect(await page.locator('#namespaces tbody tr').innerText()).toMatch(
      /^user:\*\s+packing\s+3,001\s+3\s.*\s[1-9]\d%$/s,
    );
    expect(await page.locator('.totals').innerText()).toMatch(/[1-9][\d.]* MiB resident/);
    const metrics = await textOf(`${url}/metrics`);
    expect(metrics).toContain('shardlet_namespace_entries{namespace="user:*"} 3001\n');
    expect(metrics).toContain('shardlet_namespace_keys{namespace="user:*",type="list",form="packed"} 1\n');
    expect(metrics + (await page.content())).not.toContain('secret');
  });

  test('the page warns of a Redis that is full', async () => {
    const redis = await started(startRedis({ args: ['--maxmemory', '4mb'] }));
    const { client, url } = await proxyOf(redis.url);
    const replies = await client.callAll(
      numbered('other:', 400).map((key) => ['SET', key, 'x'.repeat(10_000)]),
    );
    expect(String(replies)).toContain('-OOM');
    await (await ownClient(redis.port)).call('CONFIG', 'SET', 'maxmemory', '3mb');
    await expect
      .poll(() => textOf(url))
      .toMatch(/Redis at 127.0.0.1:\d+ uses \d+% of its maxmemory. At the limit it refuses writes/);
    await expect.poll(() => textOf(`${url}/metrics`)).toContain('shardlet_redis_full 1\n');
  });

  test('readiness follows Redis', async () => {
    const redis = await started(startRedis());
    const { url } = await proxyOf(redis.url);
    await redis.kill();
    await expect.poll(() => codeOf(`${url}/readyz`)).toBe(503);
    expect(await codeOf(`${url}/healthz`)).toBe(200);

    await started(startRedis({ port: redis.port }));
    await expect.poll(() => codeOf(`${url}/readyz`)).toBe(200);
  });
});
