import type { Client } from './client.js';

export const IDLE_CHECK_MS = 500;

/** Applies Redis's `timeout` to clients. Redis sees only links, which are idle at other times than they are. */
export class IdleTimeout {
  private readonly seen = new WeakMap<Client, { bytes: number; at: number }>();
  private checks = 0;

  /** `seconds` is unset where the setting cannot be read. Redis then closes an idle client's own links. */
  check(clients: Iterable<Client>, seconds: number | undefined): void {
    if (seconds === 0) return;
    const now = performance.now();
    const isNudgeDue = seconds !== undefined && ++this.checks % seconds === 0;
    for (const client of clients) {
      const { socket, session } = client;
      const bytes = socket.bytesRead + socket.bytesWritten;
      const last = this.seen.get(client);
      const isActive = last?.bytes !== bytes || client.isBusy || session.isListening;
      if (isActive) this.seen.set(client, { bytes, at: now });
      else if (seconds && now - last.at > seconds * 1000) client.close();
      // Redis must not close the client's own links while the client itself is not idle.
      if (seconds ? isNudgeDue : isActive) for (const { link } of session.own.values()) link.nudge();
    }
  }
}
