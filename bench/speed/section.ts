import { generate, stream } from '../support/connection.js';
import { assertPacked, direct, predixy, shardlet, twemproxy } from '../support/contenders.js';
import { ID, type Load, redisBenchmark, withId } from '../support/load.js';
import { pin, residentBytes } from '../support/machine.js';
import { type Contender, detailRows, estimateRate, type Results, race } from '../support/race.js';
import { progress, type Report, type Row } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { startSingle } from '../support/upstream.js';
import {
  COMMANDS,
  filling,
  GET,
  HSET,
  IDS_FOR_INSERTS,
  NAMESPACES,
  SADD,
  SET,
  type SpeedCase,
} from './cases.js';
import { DEPTHS, type Field, latencyRows, proxyCpuRow, residentRow, throughputRow } from './targets.js';

const IDS = 100_000;
const CONNECTIONS = 50;
const CONNECTION_SWEEP = [1, 10, 100, 1000];
const VALUE_SWEEP = { '16 B': 16, '1 KB': 1024, '64 KB': 65_536, '1 MB': 1_048_576 };
const VALUE_SWEEP_IDS = 100;
const CHECKED_IDS = 200;
const WARM_UP_COMMANDS = 30_000;
const BUSY_SECONDS = 3;
/** The commands that are also measured outside a namespace. */
const PASSED_THROUGH = ['get-hit', 'set-hit'];

/** The contenders, and the tables that their races fill. */
class SpeedRun {
  readonly throughput: Row[] = [];
  readonly ceilings: Row[] = [];
  readonly byCommand: Row[] = [];
  readonly byConnections: Row[] = [];
  readonly byValue: Row[] = [];

  constructor(
    private readonly contenders: Contender[],
    private readonly field: Field,
    private readonly ids: number,
    private readonly settings: Settings,
  ) {}

  async command(speedCase: SpeedCase): Promise<void> {
    const { name, kind, command, inserts } = speedCase;
    const passes = PASSED_THROUGH.includes(name);
    const contenders = this.contenders.filter((contender) => passes || contender !== this.field.passing);
    const byDepth: Results[] = [];
    for (const depth of DEPTHS) {
      const results = await this.race(
        { command, depth, ...(inserts && { ids: IDS_FOR_INSERTS }) },
        contenders,
      );
      this.byCommand.push(...detailRows({ Command: name, Depth: String(depth) }, results));
      byDepth.push(results);
    }
    await this.checkReplies(speedCase, contenders);
    this.throughput.push(throughputRow(name, kind, byDepth, this.field));
    if (!passes) return;
    this.throughput.unshift(throughputRow(name, 'passed through', byDepth, this.field));
    this.ceilings.push(proxyCpuRow(name, byDepth, this.field));
  }

  async connections(): Promise<void> {
    for (const connections of CONNECTION_SWEEP) {
      const results = await this.race({ command: GET, connections });
      this.byConnections.push(...detailRows({ Connections: String(connections) }, results));
      if (connections === 1) this.ceilings.push(...latencyRows(results, this.field));
    }
  }

  async resident(): Promise<void> {
    for (const proxy of [this.field.passing, this.field.rewriting]) {
      const job = redisBenchmark(proxy.port, { command: GET, ids: this.ids, connections: 1000, depth: 16 });
      const operations = (await estimateRate(job, BUSY_SECONDS)) * BUSY_SECONDS;
      let peak = 0;
      const sampler = setInterval(() => {
        peak = Math.max(peak, residentBytes(proxy.pid as number));
      }, 50);
      await job(operations).finally(() => clearInterval(sampler));
      this.ceilings.push(residentRow(proxy, peak));
    }
  }

  async values(): Promise<void> {
    const key = `key:sized:${ID}`;
    for (const [Value, bytes] of Object.entries(VALUE_SWEEP)) {
      const value = 'x'.repeat(bytes);
      const [set, get] = [
        ['SET', key, value],
        ['GET', key],
      ];
      for (const { port } of this.contenders) await stream(port, filling([set], VALUE_SWEEP_IDS));
      for (const command of [get, set]) {
        const results = await this.race({ command, ids: VALUE_SWEEP_IDS });
        this.byValue.push(...detailRows({ Command: command[0], Value }, results));
      }
      for (const { port } of this.contenders) await stream(port, [[withId(get, 0), value]]);
    }
  }

  private race(load: Partial<Load> & Pick<Load, 'command'>, contenders = this.contenders): Promise<Results> {
    const whole = { ids: this.ids, connections: CONNECTIONS, depth: 1, ...load };
    return race(contenders, ({ port }) => redisBenchmark(port, whole), this.settings);
  }

  /** Contenders share a Redis, so each inserts ids of its own, beyond those that the load draws. */
  private async checkReplies({ checks, inserts }: SpeedCase, contenders: Contender[]): Promise<void> {
    const count = Math.min(CHECKED_IDS, this.ids);
    for (const [place, { port }] of contenders.entries()) {
      const first = inserts ? IDS_FOR_INSERTS + place * count : 0;
      await stream(port, [...generate(count, (index) => checks(first + index))].flat());
    }
    const keys = [...generate(count, (id) => withId(GET, id)[1]), HSET[1], SADD[1]];
    await assertPacked(this.field.rewriting.upstream, keys);
  }
}

async function run(settings: Settings, report: Report): Promise<void> {
  await pin(process.pid, 'redis');
  const [plain, packed] = [await startSingle(), await startSingle()];
  const field = {
    twemproxy: await twemproxy(plain),
    predixy: (await predixy(plain)).at(0),
    passing: await shardlet('Shardlet passing', plain, ['other:*']),
    rewriting: await shardlet('Shardlet rewriting', packed, NAMESPACES),
  };
  const proxies = Object.values(field).filter((proxy) => proxy !== undefined);
  const ids = scaled(IDS, settings);
  for (const { port } of [field.passing, field.rewriting]) {
    await stream(port, filling([SET, HSET, SADD], ids));
    // Node compiles its hot path only once it has run for a while.
    await redisBenchmark(port, { command: GET, ids, connections: CONNECTIONS, depth: 1 })(WARM_UP_COMMANDS);
  }

  const speed = new SpeedRun([direct(plain), ...proxies], field, ids, settings);
  const commandSteps = (inserts: boolean) =>
    COMMANDS.filter((each) => !!each.inserts === inserts).map(
      (each) => [each.name, () => speed.command(each)] as const,
    );
  const steps = [
    ...commandSteps(false),
    ['connections', () => speed.connections()] as const,
    ...commandSteps(true),
    ['resident', () => speed.resident()] as const,
    ['values', () => speed.values()] as const,
  ];
  for (const [name, step] of steps.filter(([name]) => settings.wants(name))) {
    await step();
    progress(name);
  }
  for (const server of [...proxies, plain, packed]) await server.stop();

  report.table('Throughput against twemproxy', speed.throughput);
  report.table('Other targets', speed.ceilings);
  report.table(`Every command, ${CONNECTIONS} connections`, speed.byCommand);
  report.table('Connections, GET at depth 1', speed.byConnections);
  report.table(`Value sizes, ${CONNECTIONS} connections at depth 1`, speed.byValue);
}

export const speed: Section = {
  cases: [...COMMANDS.map(({ name }) => name), 'connections', 'resident', 'values'],
  run,
};
