// DIFFERENTIAL_SEED picks other commands. DIFFERENTIAL_COMMANDS is about the total over all variants:
//   DIFFERENTIAL_SEED=7 DIFFERENTIAL_COMMANDS=1000000 npx vitest run differential
import { expect, test } from 'vitest';
import { NAMESPACES, runDifferential } from '../support/differential/run.js';
import { packedAmong, physicalKeys } from '../support/physical.js';
import { TINY_SHARDS } from '../support/servers.js';
import { type Stack, whileRepeating, withStack } from '../support/stack.js';

const SEED = Number(process.env.DIFFERENTIAL_SEED ?? 1) * 10;

const VARIANTS = [
  { name: 'tiny shards, RESP2, pipelined', args: TINY_SHARDS, protocol: 2 },
  { name: 'tiny shards, RESP3, one at a time', args: TINY_SHARDS, protocol: 3, pipelined: false },
  { name: 'default shards, RESP3, namespace *', protocol: 3, namespaces: ['*'] },
  { name: 'default shards, RESP2, compacted after growth', protocol: 2, compaction: 'between' },
  { name: 'tiny shards, RESP3, during compaction', args: TINY_SHARDS, protocol: 3, compaction: 'during' },
].map((variant, index) => ({ ...variant, seed: SEED + index }));

const COMMANDS = Number(process.env.DIFFERENTIAL_COMMANDS ?? 37_500) / VARIANTS.length;

/** A run that met only plain keys would prove nothing. */
async function expectMostlyPacked({ direct, reference }: Stack) {
  expect((await physicalKeys(direct)).length).toBeGreaterThan(20);
  for (const [pattern, share] of [
    ['id:*', 0.5],
    ['ns:hash#*', 0.25],
    ['ns:set#*', 0.25],
  ] as const) {
    const keys = await reference.call<string[]>('KEYS', pattern);
    expect((await packedAmong(direct, keys)).length, `packed among ${pattern}`).toBeGreaterThan(
      share * keys.length,
    );
  }
}

test.for(VARIANTS)('answers as Redis does: $name', { timeout: 180_000 + COMMANDS * 30 }, async (variant) => {
  const { args, compaction, namespaces = NAMESPACES } = variant;
  const config = { namespaces, backgroundCompaction: compaction === 'during' };
  await withStack({ args, config }, async (stack) => {
    let phases = 0;
    const run = () =>
      runDifferential({
        // Two clients on each proxy, so that they share its links.
        proxyPorts: stack.proxies.flatMap((proxy) => [proxy.port, proxy.port]),
        oraclePort: stack.oracle.port,
        seed: variant.seed,
        commands: COMMANDS,
        protocol: variant.protocol as 2 | 3,
        pipelined: variant.pipelined,
        async afterPhase(phase) {
          await stack.pack();
          if (++phases <= 2) await expectMostlyPacked(stack);
          if (phase === 'grow' && compaction === 'between') await stack.compact();
        },
      });
    await (compaction === 'during' ? whileRepeating(stack.compact, run) : run());
  });
});
