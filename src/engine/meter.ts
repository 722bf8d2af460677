import type { Redis } from 'ioredis';
import type { Word } from '../resp/values.js';

/** A call that seems longer than this waited for something other than its own work, such as CLIENT PAUSE. */
const LONGEST_CALL_MS = 20;

function msOf(time: unknown): number {
  const [seconds, microseconds] = time as string[];
  return Number(seconds) * 1000 + Number(microseconds) / 1000;
}

/**
 * Sends one member's calls of maintenance to a primary, and counts how much of its time they take. From Redis 7.2 on
 * the clock stands still inside a call, and a round trip would count the network too. So each goes between two TIMEs.
 */
export class Meter {
  totalMs = 0;
  /** The part of that which nobody has taken yet. */
  ms = 0;
  /** By performance.now(), when the last rest ends that the engine has asked for. */
  restsUntil = 0;
  /** Each call waits for the one before, so that a client's command never waits behind two. */
  isSerial = false;
  private last: Promise<unknown> = Promise.resolve();

  /** Takes the words that follow FCALL. */
  call(redis: Redis, words: Word[]): Promise<unknown> {
    if (!this.isSerial) return this.time(redis, words);
    const reply = this.last.then(() => this.time(redis, words));
    this.last = reply.catch(() => {});
    return reply;
  }

  take(): number {
    const { ms } = this;
    this.ms = 0;
    return ms;
  }

  private async time(redis: Redis, words: Word[]): Promise<unknown> {
    const outcomes = await redis.pipeline().time().callBuffer('FCALL', words).time().exec();
    const [[, before], [error, reply], [, after]] = outcomes as [Error | null, unknown][];
    if (error) throw error;
    // Redis may have begun to refuse commands in between, and its clock may have been set back.
    const ms = before && after ? Math.min(Math.max(msOf(after) - msOf(before), 0), LONGEST_CALL_MS) : 0;
    this.ms += ms;
    this.totalMs += ms;
    return reply;
  }
}
