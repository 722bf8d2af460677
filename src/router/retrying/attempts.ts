import { setTimeout as sleep } from 'node:timers/promises';
import { stats } from '../../common/stats.js';
import { needsSync } from '../../engine/errors.js';
import { LinkLost } from '../../links/link.js';
import { isError, textOf } from '../../resp/replies.js';
import { error } from '../../resp/values.js';
import type { Client } from '../client/client.js';
import { unpackingError } from './again.js';
import { DEMOTED, isWorthRetrying, REDIRECTED } from './redirects.js';

const LONGEST_PAUSE_MS = 50;

/** Paces the attempts at one command while its slot moves. */
export class Attempts {
  private count = 0;
  private readonly deadline: number;

  constructor(private readonly client: Client) {
    this.deadline = Date.now() + client.hub.config.migrationTimeoutSeconds * 1000;
  }

  /** Waits until another attempt is worth making. Returns the error reply if it is too late for one. */
  async next(reason: string): Promise<Buffer | undefined> {
    const { hub } = this.client;
    const { topology } = hub.member;
    if (this.client.isClosed) throw new LinkLost();
    if (this.count > 0 && Date.now() > this.deadline) {
      const cause = needsSync(reason) ? 'another proxy was still silent' : 'the slot was still migrating';
      return error(`TRYAGAIN Shardlet: ${cause} after ${hub.config.migrationTimeoutSeconds} seconds`);
    }
    if (needsSync(reason)) for (const node of hub.nodes.all) node.gate.endLease();
    if (REDIRECTED.test(reason)) stats.redirects++;
    const [, slot, owner] = /^MOVED (\d+) (\S+)/.exec(reason) ?? [];
    if (this.count > 0) await sleep(Math.min(2 ** this.count, LONGEST_PAUSE_MS));
    const hasNewOwner = DEMOTED.test(reason) || (slot && topology.ownerOf(Number(slot)).name !== owner);
    if (this.count++ > 0 || hasNewOwner) await topology.refresh();
    this.client.now = Date.now();
    return undefined;
  }
}

/** Makes attempts until one is not sent back. An attempt that cannot prepare its keys gives an error reply. */
export async function persist(client: Client, attempt: () => Promise<Buffer>): Promise<Buffer> {
  const attempts = new Attempts(client);
  const { topology } = client.hub.member;
  for (;;) {
    const { primaries } = topology;
    const reply = await attempt().catch((cause) => {
      if (cause instanceof LinkLost) throw cause;
      return isWorthRetrying(cause, topology, primaries) ? error('TRYAGAIN ') : unpackingError(cause);
    });
    if (!isError(reply) || !(REDIRECTED.test(textOf(reply)) || needsSync(textOf(reply)))) return reply;
    const tooLate = await attempts.next(textOf(reply));
    if (tooLate) return tooLate;
  }
}
