import type { Client } from './client.js';

/** Times clients that wait for a reply. Latency is known only once a reply has come, so it cannot show a stall. */
export class Waits {
  private readonly waiting = new WeakMap<Client, { bytesWritten: number; since: number }>();

  /** Call at intervals. Returns the seconds for which some client has been owed a reply and has got nothing. */
  longest(clients: Iterable<Client>): number {
    const now = performance.now();
    let earliest = now;
    for (const client of clients) {
      if (!client.isOwedReply) {
        this.waiting.delete(client);
        continue;
      }
      const { bytesWritten } = client.socket;
      const last = this.waiting.get(client);
      if (last?.bytesWritten === bytesWritten) earliest = Math.min(earliest, last.since);
      else this.waiting.set(client, { bytesWritten, since: now });
    }
    return Math.round(now - earliest) / 1000;
  }
}
