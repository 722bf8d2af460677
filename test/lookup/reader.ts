import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { Twin } from '../support/differential/twin.js';
import { metricsOf } from '../support/figures.js';
import { started } from '../support/scenarios.js';
import { freePort, startProxy } from '../support/servers.js';
import type { Stack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

/** A second proxy that only reads, and so knows of no change until a lookup shows it. */
export async function startReader(stack: Stack, { protocol = 2 as 2 | 3, upstream = stack.redis.url } = {}) {
  const http = await freePort();
  // A reader that was killed would leave its pins to the next tests.
  const { port } = await started(
    startProxy({ upstream, namespaces: ['ns:*'], backgroundCompaction: false, http }),
  );
  const twin = await Twin.connect(port, stack.oracle.port, { protocol });

  async function counts() {
    const metric = await metricsOf(http);
    return {
      sent: metric('lookups_total'),
      second: metric('second_lookups_total'),
      repeated: metric('repeated_lookups_total'),
    };
  }

  /** Compares the replies with the oracle's, and counts the lookups that they took. */
  async function check(commands: Command[]) {
    const before = await counts();
    await twin.exchange(commands);
    const { sent, second, repeated } = await counts();
    return { sent: sent - before.sent, second: second - before.second, repeated: repeated - before.repeated };
  }

  /** The test's own reads can make a key hot, and a pinned key is not looked up. */
  const cool = () => twin.subject.call('SHARDLET', 'PACK', '\0none');

  /** Repeats the reads until lookups have answered them all at the first attempt. */
  async function learn(commands: Command[]) {
    const deadline = Date.now() + 45_000;
    let taken = await check(commands);
    while ((taken.sent < commands.length || taken.second + taken.repeated > 0) && Date.now() < deadline) {
      await sleep(150);
      await cool();
      taken = await check(commands);
    }
    expect(taken).toEqual({ sent: commands.length, second: 0, repeated: 0 });
    await cool();
  }

  return { port, twin, counts, check, learn };
}
