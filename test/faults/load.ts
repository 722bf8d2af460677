import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Random } from '../support/differential/random.js';
import { type Command, connect, plain, type WireClient } from '../support/wire.js';
import { ask, isErrorText, times } from './helpers.js';
import type { Call, History, Outcome } from './history.js';
import type { Request } from './operations.js';
import { type Register, registersUnder } from './registers.js';

const CLIENTS_PER_PROXY = 4;
const MAX_PIPELINE = 7;
const RECONNECT_DELAY_MS = 20;
const SILENCE_LIMIT_MS = 20_000;
/** How long a command may still run after its client lost the connection. Far above any stall. */
const DOUBT_MS = 5000;
/** Collections fill and drain in turn, so that shards keep splitting and merging. */
const OPERATIONS_PER_TIDE = 3000;
/** What a client may be told of a command that an outage kept from Redis. */
const OUTAGE_ERROR =
  /^-(ERR|LOADING|EXECABORT|TRYAGAIN|CLUSTERDOWN) (?!.*(script|without MULTI|coding|damaged|cannot use Redis))/i;
const PACKING_PAUSE_MS = 50;

type Step = { history: History; request: Request };

export interface LoadOptions {
  prefixes: string[];
  seed: number;
  operationsPerSecond: number;
  db?: number;
  /** The commands that a client starts with, such as AUTH. */
  opening?(random: Random, protocol: number): Command[];
  /** Errors beside those of an outage that a command may get. It must then have had no effect. */
  refusals?: RegExp;
}

/** Concurrent clients on several proxies, whose every reply is checked as it arrives. Keys are packed all the while. */
export class Load {
  readonly outcomes: Record<Outcome['kind'], number> = { replied: 0, refused: 0, unknown: 0 };
  /** How many keys have been packed under the clients' hands. */
  packed = 0;
  /** Rejects at the first violation, and resolves after `stop`. */
  readonly running: Promise<unknown>;
  private readonly kinds: Register[][];
  private readonly inDoubt: { history: History; call: Call; until: number }[] = [];
  private readonly meanPauseMs: number;
  private stopped = false;

  constructor(
    private readonly ports: number[],
    private readonly options: LoadOptions,
  ) {
    this.kinds = options.prefixes.flatMap(registersUnder);
    const clients = ports.length * CLIENTS_PER_PROXY;
    this.meanPauseMs = (1000 * clients * (MAX_PIPELINE + 1)) / 2 / options.operationsPerSecond;
    this.running = Promise.all([
      ...times(clients, (id) => this.runClient(ports[id % ports.length], new Random(options.seed + 1 + id))),
      ...ports.map((port) => this.keepPacking(port)),
    ]);
  }

  stop(): void {
    this.stopped = true;
  }

  /** Reads every register through every proxy, which exposes a loss that no client came across. */
  async readEverything(): Promise<void> {
    const steps = this.kinds.flat().map(({ history, read }) => ({ history, request: read }));
    for (const port of this.ports) {
      const client = await connect(port);
      await client.callAll(this.selection);
      const outcomes = await this.perform(client, steps).finally(() => client.close());
      assert.deepEqual(new Set(outcomes), new Set(['replied']), 'every last read is answered');
    }
    this.retireBefore(Number.POSITIVE_INFINITY);
  }

  private async keepPacking(port: number): Promise<void> {
    const keys = new Set(
      this.kinds.flat().flatMap(({ read }) => read.commands.flatMap(([, key]) => key ?? [])),
    );
    while (!this.stopped) {
      const count = (await ask(port, [...this.selection, ['SHARDLET', 'PACK', ...keys]]).catch(() => [])).at(
        -1,
      );
      if (typeof count === 'number') this.packed += count;
      await sleep(PACKING_PAUSE_MS);
    }
  }

  private get selection(): Command[] {
    return this.options.db ? [['SELECT', this.options.db]] : [];
  }

  /** Undefined if a fault has got in the way. */
  private async open(port: number, random: Random): Promise<WireClient | undefined> {
    const protocol = random.pick([2, 3] as const);
    const client = await connect(port, protocol).catch(() => undefined);
    client?.socket.setTimeout(SILENCE_LIMIT_MS, () => client.socket.destroy(new Error('no reply')));
    const opening = [...(this.options.opening?.(random, protocol) ?? []), ...this.selection];
    const replies = await client?.callAll(opening).catch(() => undefined);
    if (replies && !replies.some(isErrorText)) return client;
    client?.close();
    await sleep(RECONNECT_DELAY_MS);
    return undefined;
  }

  private async runClient(port: number, random: Random): Promise<void> {
    while (!this.stopped) {
      const client = await this.open(port, random);
      if (!client) continue;
      try {
        while (!this.stopped && !client.socket.destroyed) {
          const steps = random.several(MAX_PIPELINE, () => this.choose(random));
          await this.perform(client, steps);
          this.retireBefore(Date.now());
          await sleep(random.below(Math.ceil(2 * this.meanPauseMs)));
        }
      } finally {
        client.close();
      }
    }
  }

  private choose(random: Random): Step {
    const kind = random.pick(this.kinds);
    const register = random.chance(0.3) ? kind[0] : random.pick(kind);
    const { history } = register;
    if (random.chance(0.35)) return { history, request: register.read };
    const rising = Math.floor(this.outcomes.replied / OPERATIONS_PER_TIDE) % 2 === 0;
    return {
      history,
      request: random.chance(rising ? 0.95 : 0.4) ? register.write(random) : register.remove,
    };
  }

  private async perform(client: WireClient, steps: Step[]): Promise<Outcome['kind'][]> {
    const calls = steps.map(({ history, request }) => history.start(request));
    client.write(...steps.flatMap(({ request }) => request.commands));
    const outcomes: Outcome[] = [];
    for (const { request } of steps) outcomes.push(await outcomeOf(client, request, this.options.refusals));
    for (const [index, { history }] of steps.entries()) {
      const [call, outcome] = [calls[index], outcomes[index]];
      try {
        history.finish(call, outcome);
      } catch (cause) {
        const pipeline = steps.map(({ request }, at) => `${request.name}: ${JSON.stringify(outcomes[at])}`);
        throw new Error(`after this pipeline:\n${pipeline.join('\n')}`, { cause });
      }
      if (outcome.kind === 'unknown') this.inDoubt.push({ history, call, until: Date.now() + DOUBT_MS });
      this.outcomes[outcome.kind]++;
    }
    return outcomes.map(({ kind }) => kind);
  }

  private retireBefore(time: number): void {
    const due = this.inDoubt.filter(({ until }) => until < time);
    for (const { history, call } of this.inDoubt.splice(0, due.length)) history.retire(call);
  }
}

async function outcomeOf(client: WireClient, request: Request, refusals?: RegExp): Promise<Outcome> {
  let reply: unknown;
  try {
    reply = (await client.readMany(request.commands.length)).map(plain).at(-1);
  } catch (error) {
    assert.match(String(error), /connection closed|ECONNRESET|EPIPE/, `${request.name}: ${error}`);
    return { kind: 'unknown' };
  }
  // If one command of a transaction is refused, none of the others may have had an effect either.
  if (Array.isArray(reply) && reply.some((one) => isErrorText(one) && refusals?.test(one)))
    return { kind: 'refused' };
  if (!isErrorText(reply)) return { kind: 'replied', reply };
  if (!refusals?.test(reply)) assert.match(reply, OUTAGE_ERROR, `${request.name}: ${reply}`);
  return { kind: 'refused' };
}
