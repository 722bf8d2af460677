/**
 * Runs a task for callers that need news from after their call, so a run that is under way is of no use to them.
 * One run goes at a time, and all who call during it share the next.
 */
export class FreshRuns {
  private running: Promise<void> = Promise.resolve();
  private queued: Promise<void> | undefined;

  constructor(private readonly task: () => Promise<void>) {}

  /** Resolves when the run that is under way has ended, whether or not it fails. */
  get ended(): Promise<void> {
    return this.running;
  }

  /** Settles as a run does that starts after this call. */
  next(): Promise<void> {
    this.queued ??= this.running.then(() => {
      this.queued = undefined;
      const run = this.task();
      this.running = run.catch(() => {});
      return run;
    });
    return this.queued;
  }
}
