// The program of one worker process: simply one more proxy, which takes its orders from the primary.
import type { Logger } from 'pino';
import { messageOf } from '../../common/failure.js';
import { keepHeapSmall } from '../../common/garbage.js';
import { createLogger } from '../../common/log.js';
import { takeSnapshot } from '../../common/stats.js';
import type { Config } from '../../config/schema.js';
import { STARTING } from '../health.js';
import { type Server, startServer } from '../serve.js';
import type { Calls, Request, WorkerMessage } from './messages.js';

const REPORT_INTERVAL_MS = 500;

keepHeapSmall();

const log: Logger = createLogger('silent', process.stdout);
let starting: Promise<Server>;
let server: Server | undefined;

const calls: Calls = {
  async start(config) {
    log.level = config.logLevel;
    starting = startServer(config, log);
    server = await starting;
  },
  async reload(config) {
    await (await starting).reload(config);
    log.level = config.logLevel;
  },
  status: async () => (await starting).status(),
  drain: async () => (await starting).drain(),
};

function send(answer?: WorkerMessage['answer']): void {
  const report = { health: server?.health() ?? STARTING, snapshot: takeSnapshot() };
  process.send?.({ report, answer } satisfies WorkerMessage);
}

process.on('message', ({ id, method, config }: Request) => {
  calls[method](config as Config).then(
    (result) => send({ id, result }),
    (error) => send({ id, failure: messageOf(error) }),
  );
});

// A terminal or a service manager signals the whole process group. The primary acts for all.
for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) process.on(signal, () => {});

setInterval(send, REPORT_INTERVAL_MS);
send();
