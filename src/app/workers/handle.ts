import cluster, { type Worker } from 'node:cluster';
import { fileURLToPath } from 'node:url';
import { Failure } from '../../common/failure.js';
import { mergeSnapshots } from '../../common/stats.js';
import { STARTING } from '../health.js';
import type { Calls, Report, Request, WorkerMessage } from './messages.js';

type Result<Method extends keyof Calls> = Awaited<ReturnType<Calls[Method]>>;

/** The primary's side of one worker process. */
export class WorkerHandle {
  report: Report = { health: STARTING, snapshot: mergeSnapshots([]) };
  /** Resolves with the signal or exit code that ended the process. */
  readonly exited: Promise<string | number>;
  private readonly worker: Worker;
  /** A request sent before the worker's first message could arrive before anything listens for it. */
  private readonly heard: Promise<unknown>;
  private readonly waiting = new Map<number, (answer: NonNullable<WorkerMessage['answer']>) => void>();
  private nextId = 0;

  constructor() {
    // Plain JSON would not carry the Buffers of a config.
    cluster.setupPrimary({
      exec: fileURLToPath(new URL('worker.js', import.meta.url)),
      args: [],
      serialization: 'advanced',
    });
    this.worker = cluster.fork();
    this.exited = new Promise((resolve) => {
      this.worker.once('exit', (code, signal) => resolve(signal ?? code));
      this.worker.on('error', (error) => {
        this.kill();
        resolve(error.message);
      });
    });
    this.heard = Promise.race([this.exited, new Promise((resolve) => this.worker.once('message', resolve))]);
    this.worker.on('message', ({ report, answer }: WorkerMessage) => {
      this.report = report;
      if (answer) this.settle(answer);
    });
    this.exited.then((cause) => {
      for (const id of this.waiting.keys()) this.settle({ id, failure: `A worker ended (${cause}).` });
    });
  }

  get pid(): number | undefined {
    return this.worker.process.pid;
  }

  get alive(): boolean {
    return this.worker.isConnected();
  }

  call<Method extends keyof Calls>(
    method: Method,
    ...[config]: Parameters<Calls[Method]>
  ): Promise<Result<Method>> {
    return new Promise((resolve, reject) => {
      const id = this.nextId++;
      this.waiting.set(id, ({ result, failure }) =>
        failure === undefined ? resolve(result as Result<Method>) : reject(new Failure(failure)),
      );
      this.heard.then(() =>
        this.worker.send({ id, method, config } satisfies Request, (error) => {
          if (error) this.settle({ id, failure: `A worker is out of reach (${error.message}).` });
        }),
      );
    });
  }

  kill(): void {
    this.worker.process.kill('SIGKILL');
  }

  private settle(answer: NonNullable<WorkerMessage['answer']>): void {
    this.waiting.get(answer.id)?.(answer);
    this.waiting.delete(answer.id);
  }
}
