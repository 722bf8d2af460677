import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Failure, messageOf } from '../../common/failure.js';
import { createLogger } from '../../common/log.js';
import { planReload } from '../../config/reload.js';
import type { Config } from '../../config/schema.js';
import { type Observed, startHttp } from '../http/server.js';
import { type Service, startService } from '../workers/service.js';

/** A little over the time that clients get to finish. Only a stalled Redis makes a stop take longer. */
const STOP_SECONDS = 12;

/** A start that ends within this time of a stop signal is followed by an orderly stop. One that waits has no client to lose. */
const START_GRACE_MS = 1000;

/** Long enough for a load balancer that checks /readyz every second or two. With no HTTP port, none can. */
const DEFAULT_DRAIN_SECONDS = 5;

async function giveUp(): Promise<never> {
  await sleep(STOP_SECONDS * 1000);
  throw new Failure(`Stopped waiting for Redis, ${STOP_SECONDS} seconds after beginning to stop.`);
}

/** Returns the config that is in force afterwards. */
async function reload(service: Service, running: Config, load: () => Config, log: Logger): Promise<Config> {
  try {
    const { config, needRestart } = planReload(running, load());
    await service.reload(config);
    log.level = config.logLevel;
    if (needRestart.length > 0)
      log.warn({ settings: needRestart }, 'these settings change only at a restart');
    log.info('reloaded');
    return config;
  } catch (error) {
    log.error({ reason: messageOf(error) }, 'reload failed: the old config stays in force');
    return running;
  }
}

/** Runs the proxy until SIGTERM or SIGINT has drained it. SIGHUP calls `load` again. */
export async function runProxy(load: () => Config, onStarted?: () => void): Promise<void> {
  const config = load();
  const log = createLogger(config.logLevel, process.stdout);
  let service: Service | undefined;
  let isStopping = false;
  const observed = (): Observed | undefined => {
    const running = service;
    return (
      running && {
        health: () => ({ ...running.health(), isStopping }),
        snapshot: () => running.snapshot(),
        status: () => running.status(),
      }
    );
  };

  // The HTTP port opens first, so that it answers by the time "listening" is logged.
  const http = config.http && (await startHttp(config.http, observed, log));
  try {
    const starting = startService(config, log);

    let inForce = config;
    let reloads: Promise<unknown> = Promise.resolve();
    process.on('SIGHUP', () => {
      reloads = reloads.then(async () => {
        const started = await starting.catch(() => undefined);
        if (started) inForce = await reload(started, inForce, load, log);
      });
    });
    // A repeated signal changes nothing: npm and shells pass on one that the terminal has already sent.
    const stopSignal = new Promise((resolve) => process.on('SIGTERM', resolve).on('SIGINT', resolve));

    service = await Promise.race([starting, stopSignal.then(() => sleep(START_GRACE_MS, undefined))]);
    if (!service) return log.info('stopped before it had started');
    onStarted?.();

    const signal = await stopSignal;
    isStopping = true;
    const { drainSeconds = config.http ? DEFAULT_DRAIN_SECONDS : 0 } = inForce;
    const seconds = signal === 'SIGTERM' ? drainSeconds : 0;
    log.info({ signal, seconds }, 'draining');
    await sleep(seconds * 1000);
    await Promise.race([service.drain(), giveUp()]);
    log.info('stopped');
  } finally {
    http?.close();
  }
}
