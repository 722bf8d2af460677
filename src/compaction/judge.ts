import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import type { Judgement } from './judgement.js';

/** Calls the methods of a Judgement, one at a time, in a thread that starts when it is first needed. */
export class Judge {
  private thread: Worker | undefined;

  /** `longest` is the server's limit on a field or value of a compact hash. */
  constructor(private readonly longest: number) {}

  async ask<Name extends keyof Judgement>(
    name: Name,
    ...args: Parameters<Judgement[Name]>
  ): Promise<ReturnType<Judgement[Name]>> {
    this.thread ??= new Worker(new URL('judge-thread.js', import.meta.url), { workerData: this.longest });
    this.thread.postMessage([name, args]);
    const [answer] = await once(this.thread, 'message');
    return answer;
  }

  async close(): Promise<void> {
    await this.thread?.terminate();
  }
}
