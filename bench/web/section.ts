import { fileURLToPath } from 'node:url';
import autocannon from 'autocannon';
import { Failure } from '../../src/common/failure.js';
import { launchServer } from '../../test/support/processes.js';
import { freePort, HOST } from '../../test/support/servers.js';
import { type Exchange, stream } from '../support/connection.js';
import { assertPacked, shardlet, twemproxy } from '../support/contenders.js';
import { profile, random } from '../support/data.js';
import type { Job } from '../support/load.js';
import { pin } from '../support/machine.js';
import { type Contender, detailRows, race, resultOf } from '../support/race.js';
import { type Report, times } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { loadPacked, startSingle } from '../support/upstream.js';

const APP = fileURLToPath(new URL('app.ts', import.meta.url));
const NAMESPACES = ['user:*', 'views', 'subscribers'];
const USERS = 50_000;
const CONNECTIONS = 50;
const CHECKED_PAGES = 50;

function* site(users: number): Generator<Exchange> {
  for (let id = 0; id < users; id++) {
    yield [['SET', `user:${id}`, profile(id)]];
    yield [['HSET', 'views', String(id), '0']];
    if (id % 2 === 0) yield [['SADD', 'subscribers', String(id)]];
  }
}

function httpLoad(port: number, connections: number, pathOf: (request: number) => string): Job {
  let sent = 0;
  return async (wanted) => {
    const start = performance.now();
    const { errors, non2xx, latency, ...totals } = await autocannon({
      url: `http://${HOST}:${port}`,
      connections,
      amount: Math.max(Math.ceil(wanted), connections),
      // It notices that it has finished only when it takes a sample.
      sampleInt: 10,
      requests: [{ setupRequest: (request) => ({ ...request, path: pathOf(sent++) }) }],
    });
    if (errors + non2xx > 0)
      throw new Failure(`${errors + non2xx} requests for ${pathOf(0)} and the like failed`);
    return {
      operations: totals['2xx'],
      seconds: (performance.now() - start) / 1000,
      p50: latency.p50,
      p99: latency.p99,
    };
  };
}

async function startApp(contender: Contender) {
  const httpPort = await freePort();
  const args = ['--import', 'tsx', APP, String(httpPort), String(contender.port)];
  return { ...contender, httpPort, server: await launchServer(process.execPath, args, /listening/) };
}

async function assertSamePages(ports: number[]): Promise<void> {
  for (let id = 0; id < CHECKED_PAGES; id++) {
    const pages = ports.map(async (port) => (await fetch(`http://${HOST}:${port}/users/${id}`)).text());
    if (new Set(await Promise.all(pages)).size > 1) throw new Failure(`The page of user ${id} differs`);
  }
}

async function run(settings: Settings, report: Report): Promise<void> {
  await pin(process.pid, 'redis');
  const users = scaled(USERS, settings);
  // HTTP is slower to warm up and noisier than RESP.
  const longer = { ...settings, seconds: settings.seconds * 5 };
  const [plain, packed, metricsPort] = [await startSingle(), await startSingle(), await freePort()];
  await Promise.all([stream(plain.port, site(users)), loadPacked(packed, NAMESPACES, site(users))]);
  const proxy = await shardlet('Shardlet', packed, NAMESPACES, { http: `${HOST}:${metricsPort}` });
  const peer = await twemproxy(plain);
  await assertPacked(packed, ['user:0', 'views', 'subscribers']);

  if (settings.wants('app')) {
    const apps = [await startApp(peer), await startApp(proxy)];
    await assertSamePages(apps.map(({ httpPort }) => httpPort));
    const userPage = (request: number): string => `/users/${random(request) % users}`;
    const results = await race(apps, ({ httpPort }) => httpLoad(httpPort, CONNECTIONS, userPage), longer);
    for (const { server } of apps) await server.stop();
    const [without, through] = apps.map((app) => resultOf(results, app).rate);
    report.table(`Web application, ${CONNECTIONS} connections`, detailRows({}, results));
    report.text(
      `Through Shardlet it serves ${times(through / without)} the requests that it does through twemproxy.`,
    );
  }
  if (settings.wants('metrics')) {
    const results = await race([proxy], () => httpLoad(metricsPort, 4, () => '/metrics'), longer);
    report.table('Metrics endpoint, 4 connections', detailRows({}, results));
  }
  for (const server of [proxy, peer, plain, packed]) await server.stop();
}

export const web: Section = { cases: ['app', 'metrics'], run };
