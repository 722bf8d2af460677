import { afterEach, beforeAll, beforeEach, expect, vi } from 'vitest';
import { Journal } from './differential/journal.js';
import { Twin } from './differential/twin.js';
import { expectPacked } from './physical.js';
import { PACKED_DATA, PACKED_KEYS, RECORD_KEYS, RECORDS } from './samples.js';
import { type ProxyServer, runCli, startProxy, startRedis } from './servers.js';
import { connect, type WireClient } from './wire.js';

export interface StackOptions {
  /** For both Redis servers. */
  args?: string[];
  /** Settings of the proxies, beside `namespaces: ['ns:*']` and no background compaction. */
  config?: Record<string, unknown>;
  proxies?: number;
  /** Fills the upstream, and then the oracle, before any proxy runs. */
  prepare?(redis: WireClient): Promise<unknown>;
}

/** Connects to the proxy with this index. */
export type Open = (proxy?: number, protocol?: 2 | 3) => Promise<WireClient>;

/** A Redis behind two proxies, and a second Redis as the oracle. */
async function startStack({ args, config, proxies: count = 2, prepare }: StackOptions = {}) {
  const [redis, oracle] = await Promise.all([startRedis({ args }), startRedis({ args })]);
  const [direct, reference] = await Promise.all([connect(redis.port), connect(oracle.port)]);
  await prepare?.(direct);
  await prepare?.(reference);
  const settings = { upstream: redis.url, namespaces: ['ns:*'], backgroundCompaction: false, ...config };
  const proxies: ProxyServer[] = await Promise.all(Array.from({ length: count }, () => startProxy(settings)));
  const opened: { close(): void }[] = [];
  const journal = new Journal();

  function keep<T extends { close(): void }>(connection: T): T {
    opened.push(connection);
    return connection;
  }

  const client: Open = async (proxy = 0, protocol = 2) => keep(await connect(proxies[proxy].port, protocol));

  const admins = new Map<ProxyServer, Promise<WireClient>>();

  function adminOf(proxy: ProxyServer): Promise<WireClient> {
    if (!admins.has(proxy)) admins.set(proxy, connect(proxy.port));
    return admins.get(proxy) as Promise<WireClient>;
  }

  /** A key that was used lately stays pinned, and so plain, for some seconds. */
  async function dropPins(): Promise<void> {
    await Promise.all(
      proxies.map(async (proxy) => (await adminOf(proxy)).call('SHARDLET', 'PACK', '\0none')),
    );
  }

  function disconnect(): void {
    for (const connection of opened.splice(0)) connection.close();
  }

  return {
    redis,
    oracle,
    proxies,
    /** Connected to the upstream, past the proxies. */
    direct,
    /** Connected to the oracle. */
    reference,
    /** Closes every connection that `client` and `twin` made. */
    disconnect,
    client,
    twin: async (proxy = 0, protocol: 2 | 3 = 2) =>
      keep(
        await Twin.connect(proxies[proxy].port, oracle.port, {
          protocol,
          journal,
          name: `proxy ${proxy + 1}`,
        }),
      ),
    /** Runs `scenario` on the proxies, then on the oracle, and expects the same result, which it returns. */
    async compare<T>(scenario: (open: Open) => Promise<T>): Promise<T> {
      const actual = await scenario(client);
      expect(actual).toEqual(
        await scenario(async (_, protocol) => keep(await connect(oracle.port, protocol))),
      );
      return actual;
    },
    /** Has each proxy give up its pins, and packs these keys of database 0, or all. Returns how many it packed. */
    async pack(...keys: string[]): Promise<number> {
      await dropPins();
      return (await adminOf(proxies[0])).call<number>('SHARDLET', 'PACK', ...keys);
    },
    dropPins,
    async compact(): Promise<void> {
      const { code, stderr } = await runCli(['compact', '--config', proxies[0].configFile]);
      expect(code, stderr).toBe(0);
    },
    async stop(): Promise<void> {
      disconnect();
      for (const admin of admins.values()) (await admin).close();
      direct.close();
      reference.close();
      await Promise.all([...proxies, redis, oracle].map((server) => server.kill()));
    },
  };
}

export type Stack = Awaited<ReturnType<typeof startStack>>;

interface SharedStackOptions extends StackOptions {
  /** Start new servers for each test. */
  fresh?: boolean;
}

/** One stack for the tests of a file or `describe` block, emptied before each. Usable inside tests and hooks. */
export function useStack(options: SharedStackOptions = {}): Stack {
  const stack = {} as Stack;
  (options.fresh ? beforeEach : beforeAll)(async () => {
    Object.assign(stack, await startStack(options));
    return stack.stop;
  });
  beforeEach(async () => {
    await (await stack.twin()).check(['FLUSHALL']);
    await stack.dropPins();
  });
  afterEach(({ task }) => {
    stack.disconnect();
    if (task.result?.state === 'fail')
      console.error(stack.proxies.map((proxy) => proxy.logs().slice(-2000)).join('\n'));
  });
  return stack;
}

/** As `useStack`, with `PACKED_DATA` in place before each test, and `a` and `b` on the two proxies. */
export function usePackedStack(options?: SharedStackOptions): Stack & { a: Twin; b: Twin } {
  const stack = useStack(options) as Stack & { a: Twin; b: Twin };
  beforeEach(async () => {
    [stack.a, stack.b] = [await stack.twin(0), await stack.twin(1)];
    // A key that the last test watched or blocked on stays plain for a moment longer.
    await vi.waitFor(
      async () => {
        await stack.dropPins();
        await stack.a.check(['FLUSHALL'], ...PACKED_DATA);
        await expectPacked(stack.direct, PACKED_KEYS);
      },
      { timeout: 45_000, interval: 25 },
    );
  });
  return stack;
}

/** As `useStack`, with `RECORDS` packed before each test, and `a` and `b` on the two proxies. */
export function useRecordStack(options?: SharedStackOptions): Stack & { a: Twin; b: Twin } {
  const stack = useStack(options) as Stack & { a: Twin; b: Twin };
  beforeEach(async () => {
    [stack.a, stack.b] = [await stack.twin(0), await stack.twin(1)];
    await stack.a.check(...RECORDS.map(({ create }) => create));
    await untilPacked(stack, RECORD_KEYS);
  });
  return stack;
}

/** Packs keys, once the pins of clients that have just left are back. */
export function untilPacked(stack: Stack, keys: string[]): Promise<void> {
  return vi.waitFor(() => stack.pack(...keys).then(() => expectPacked(stack.direct, keys)), {
    timeout: 45_000,
    interval: 25,
  });
}

/** A stack for the length of `use`. */
export async function withStack(options: StackOptions, use: (stack: Stack) => Promise<void>): Promise<void> {
  const stack = await startStack(options);
  try {
    await use(stack);
  } catch (error) {
    for (const proxy of stack.proxies) console.error(proxy.logs().slice(-2000));
    throw error;
  } finally {
    await stack.stop();
  }
}

/** Runs `work` while `background` is repeated, at least once. */
export async function whileRepeating(
  background: () => Promise<unknown>,
  work: () => Promise<void>,
): Promise<void> {
  let done = false;
  const repeating = (async () => {
    do await background();
    while (!done);
  })();
  const working = work().finally(() => {
    done = true;
  });
  await Promise.allSettled([working, repeating]);
  await working;
  await repeating;
}
