/** A library's queue of jobs that are numbered from 0. */
export interface JobQueue {
  name: string;
  /** The lists and sorted sets that hold its backlog. */
  keys: string[];
  fill(jobs: number): Promise<void>;
  /** Starts workers, which call `ran` each time that they run a job. */
  work(ran: (job: number) => void): Promise<void>;
  /** Runs `kill` at a moment when a lost connection cannot make the library itself lose a job. */
  whileSafe(kill: () => Promise<void>): Promise<void>;
  /** Waits until Redis shows no job left, and stops the workers. */
  finish(): Promise<void>;
}
