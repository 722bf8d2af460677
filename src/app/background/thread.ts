import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { messageOf } from '../../common/failure.js';
import { statNames, stats } from '../../common/stats.js';
import type { Progress } from '../../engine/calls/roster.js';
import type { Engine } from '../../engine/engine.js';
import type { Ending, Order, TaskReport, Upstream } from './messages.js';
import { type Job, TICK_MS, type Turn } from './runner.js';
import type { Tasks } from './tasks.js';

/** A proxy's first seconds are left to its clients. */
const JOIN_AFTER_MS = 3000;

interface Listener {
  onProgress?(progress: Progress): void;
  onEnd(ending: Ending): void;
}

/**
 * Runs tasks in the background thread, which starts with its first task. It then stays, and with it its connections:
 * new ones may be refused later, at `maxclients` or after a change of password, and packing must go on.
 */
export class BackgroundThread {
  /** Its id on the roster, once it has joined. */
  memberId: string | undefined;
  private worker: Worker | undefined;
  private readonly listeners = new Map<number, Listener>();
  private readonly seen = new WeakMap<Engine, string>();
  private lastId = 0;

  constructor(private readonly upstream: Upstream) {}

  /** The task keeps to the turn's share, and ends when the turn does. */
  async run<Name extends keyof Tasks>(
    task: Name,
    request: Parameters<Tasks[Name]>[1],
    { signal, percent, skips }: Turn,
    onProgress?: Listener['onProgress'],
  ): Promise<Awaited<ReturnType<Tasks[Name]>>> {
    signal.throwIfAborted();
    const id = ++this.lastId;
    this.worker ??= this.start();
    this.send({ kind: 'start', id, task, request, percent: percent() });
    const sharing = setInterval(() => this.send({ kind: 'share', id, percent: percent() }), TICK_MS);
    const abort = (): void => this.send({ kind: 'abort', id });
    signal.addEventListener('abort', abort);
    const ending = await new Promise<Ending>((onEnd) => this.listeners.set(id, { onProgress, onEnd }));
    this.listeners.delete(id);
    clearInterval(sharing);
    signal.removeEventListener('abort', abort);
    skips.count += ending.skipped;
    skips.problems.push(...ending.problems);
    if (ending.failure !== undefined) throw new Error(ending.failure);
    return ending.result as Awaited<ReturnType<Tasks[Name]>>;
  }

  /** Call after each of the proxy's heartbeats. The thread's own are slow, unless there is something new to confirm. */
  noteView(engine: Engine): void {
    const { session, served, packing, excluded, plainBecause, clusterEpoch, splitSlots } = engine.view;
    const rules = JSON.stringify([
      session,
      served,
      packing,
      excluded,
      plainBecause,
      clusterEpoch,
      splitSlots,
    ]);
    if (rules !== this.seen.get(engine)) this.send({ kind: 'catch up' });
    this.seen.set(engine, rules);
  }

  /** Resolves once the thread has left the roster and ended. */
  async stop(): Promise<void> {
    this.send({ kind: 'leave' });
    // An error ends it too.
    if (this.worker) await once(this.worker, 'exit').catch(() => {});
  }

  private send(order: Order): void {
    this.worker?.postMessage(order);
  }

  private start(): Worker {
    const { upstream, upstreamTls } = this.upstream;
    const worker = new Worker(new URL('background-worker.js', import.meta.url), {
      workerData: { upstream, upstreamTls } satisfies Upstream,
      // Encoding makes much short-lived garbage, which would otherwise stay in the proxy's resident memory.
      resourceLimits: { maxYoungGenerationSizeMb: 6 },
    });
    let failure = 'the background thread has ended';
    worker.on('message', (report: TaskReport) => this.take(report));
    worker.on('error', (error) => {
      failure = messageOf(error);
    });
    worker.on('exit', () => {
      this.worker = this.memberId = undefined;
      for (const { onEnd } of this.listeners.values()) onEnd({ failure, skipped: 0, problems: [] });
    });
    return worker;
  }

  private take({ id, memberId, counts, progress, ending }: TaskReport): void {
    this.memberId = memberId;
    for (const name of statNames) stats[name] += counts[name] ?? 0;
    if (progress) this.listeners.get(id)?.onProgress?.(progress);
    if (ending) this.listeners.get(id)?.onEnd(ending);
  }
}

/**
 * Starts the thread of a proxy that has had nothing to pack yet. By the time it has, as when a standby takes over, the
 * node that `upstream` names may be gone or the password changed, and the thread could never join.
 */
export function joiningJob(thread: BackgroundThread, engine: Engine): Job {
  const dueAt = Date.now() + JOIN_AFTER_MS;
  // After a failure it runs again even if another task has started the thread, or it would count as failing for good.
  let hasSucceeded = false;
  return {
    name: 'start the background thread',
    engine,
    everyMs: 250,
    isDue: () => (!hasSucceeded || !thread.memberId) && Date.now() >= dueAt && !engine.isReplica,
    async run(turn) {
      hasSucceeded = false;
      await thread.run('join', undefined, turn);
      hasSucceeded = true;
    },
  };
}
