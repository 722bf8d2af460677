import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { Logger } from 'pino';
import { prometheusContentType } from 'prom-client';
import { Failure, messageOf } from '../../common/failure.js';
import { removeStaleSocket } from '../../common/stale-socket.js';
import { mergeSnapshots, type Snapshot } from '../../common/stats.js';
import type { ListenAddress } from '../../config/schema.js';
import type { Status } from '../../maintenance/status.js';
import { type Health, isReady, STARTING } from '../health.js';
import { SAMPLE_INTERVAL_MS, SAMPLES_KEPT, type Sample } from './history.js';
import { renderMetrics } from './metrics.js';
import { renderPage } from './page.js';
import { refreshScriptHash } from './refresh.js';
import { type State, stateOf } from './state.js';
import { cacheStatus, type Reading } from './status-cache.js';

export interface Observed {
  health(): Health;
  snapshot(): Snapshot;
  status(): Promise<Status>;
}

interface Answer {
  code?: number;
  type?: string;
  body: string;
}

const HEADERS = {
  allow: 'GET, HEAD',
  'cache-control': 'no-store',
  'content-security-policy': `default-src 'none'; script-src ${refreshScriptHash}; connect-src 'self'; style-src 'unsafe-inline'; img-src data:`,
  'x-content-type-options': 'nosniff',
};

/** `proxy` gives undefined while the proxy is starting. */
export async function startHttp(
  address: ListenAddress,
  proxy: () => Observed | undefined,
  log: Logger,
): Promise<Server> {
  const health = (): Health => proxy()?.health() ?? STARTING;
  const sample = (): Sample => ({
    at: performance.now(),
    snapshot: proxy()?.snapshot() ?? mergeSnapshots([]),
  });
  const cached = cacheStatus(() => (proxy() as Observed).status());
  const reading = async (): Promise<Reading> => (proxy() ? cached() : { problem: 'The proxy is starting.' });
  const state = (): Promise<State> => stateOf(health(), sample().snapshot.stats, reading);
  let samples = [sample()];

  async function answer(method: string | undefined, path: string | undefined): Promise<Answer> {
    if (method !== 'GET' && method !== 'HEAD') return { code: 405, body: 'Only GET and HEAD are served.\n' };
    switch (path) {
      case '/':
        return { type: 'text/html; charset=utf-8', body: renderPage(await state(), samples, sample()) };
      case '/metrics':
        return { type: prometheusContentType, body: await renderMetrics(await state(), sample().snapshot) };
      case '/healthz':
        return { body: 'alive\n' };
      case '/readyz':
        return isReady(health()) ? { body: 'ready\n' } : { code: 503, body: 'not ready\n' };
      default:
        return { code: 404, body: 'Not found. Try /, /metrics, /healthz or /readyz.\n' };
    }
  }

  const server = createServer(async (request, response) => {
    const { code, type, body } = await answer(request.method, request.url?.split('?')[0]).catch(
      (error): Answer => {
        log.error(error, 'an HTTP request failed');
        return { code: 500, body: 'Internal error.\n' };
      },
    );
    response
      .writeHead(code ?? 200, { ...HEADERS, 'content-type': type ?? 'text/plain; charset=utf-8' })
      .end(body);
  });
  try {
    if ('path' in address) await removeStaleSocket(address.path);
    await once(server.listen(address), 'listening');
  } catch (error) {
    throw new Failure(`Cannot open the HTTP port: ${messageOf(error)}`);
  }
  server.on('error', (error) => log.error(error, 'an HTTP connection could not be accepted'));

  const sampler = setInterval(() => {
    samples = [...samples.slice(-SAMPLES_KEPT), sample()];
  }, SAMPLE_INTERVAL_MS).unref();
  log.info(address, 'serving HTTP');
  return server.once('close', () => clearInterval(sampler));
}
