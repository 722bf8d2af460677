import { isUtf8 } from 'node:buffer';
import { sumOf } from '../common/arrays.js';
import { type Bytes, bufferOf, textOfBytes } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { formatCount } from '../common/format.js';
import { Glob } from '../common/glob.js';
import type { ReplyOf, RequestOf } from '../engine/calls/table.js';
import type { Engine } from '../engine/engine.js';
import { MAX_VALUE_BYTES } from '../format/fields.js';
import { slotOf } from '../format/slots.js';
import { quoted } from './display.js';
import { refOf, unstableSlot } from './places.js';
import { codingOf, decodeRecord } from './records.js';
import type { Tour } from './tour.js';

const KEYS_IN_A_BLOCK = 150;

type TallyCall = 'maintenance.inspect.tallyPacked' | 'maintenance.inspect.tallyKeys';

export interface TallyReport {
  /** The sum of the counts. */
  keys: number;
  /** Most frequent first. A value that is not UTF-8 is given as `base64`. */
  values: ({ count: number } & ({ value: string } | { base64: string }))[];
  long: number;
  otherTypes: number;
  missing: number;
}

/** How many string keys of one database hold each value. */
export class Tally {
  private readonly counts = new Map<Bytes, number>();
  private readonly others = { long: 0, otherTypes: 0, missing: 0 };

  constructor(
    private readonly tour: Tour,
    private readonly db: number,
  ) {}

  /** Counts every key that matches, packed or plain. */
  async addMatching(match: Bytes): Promise<void> {
    const { tour, db } = this;
    const glob = new Glob(match);
    const patterns = tour.member.served.filter((one) => one.overlaps(glob)).map((one) => one.pattern);
    for (const store of await tour.readableStores(patterns)) {
      let next = store.kind === 'strings' && store.db === db ? { part: 0, position: 0 } : undefined;
      while (next) {
        const request = { ...refOf(store), match, ...next };
        next = (
          await tour.at(store.slot, (engine) => this.read(engine, 'maintenance.inspect.tallyPacked', request))
        ).next;
      }
    }
    for (const engine of tour.member.engines) {
      let cursor = '0';
      do {
        const block = await this.read(engine, 'maintenance.inspect.tallyKeys', { match, cursor });
        await this.addUnstable(block);
        cursor = block.cursor;
      } while (cursor !== '0');
    }
    this.others.missing = 0;
  }

  /** Counts each key as often as it is given. */
  async addKeys(keys: AsyncIterable<Bytes>): Promise<void> {
    const { member } = this.tour;
    const blocks = new Map<Engine, Bytes[]>();
    const flush = async (engine: Engine, block: Bytes[]): Promise<void> =>
      this.addUnstable(await this.read(engine, 'maintenance.inspect.tallyKeys', { keys: block.splice(0) }));
    for await (const key of keys) {
      const engine = member.engineOf(
        member.topology.ownerOf(member.topology.clustered ? slotOf(bufferOf(key)) : 0),
      );
      const block = blocks.get(engine) ?? [];
      blocks.set(engine, block);
      if (block.push(key) === KEYS_IN_A_BLOCK) await flush(engine, block);
    }
    for (const [engine, block] of blocks) await flush(engine, block);
  }

  report(): TallyReport {
    const values = this.sorted().map(([bytes, count]) =>
      isUtf8(bufferOf(bytes))
        ? { value: textOfBytes(bytes), count }
        : { base64: bufferOf(bytes).toString('base64'), count },
    );
    return { keys: sumOf(values, ({ count }) => count), values, ...this.others };
  }

  describe(): string {
    const sorted = this.sorted();
    const { long, otherTypes, missing } = this.others;
    const keys = formatCount(sumOf(sorted, ([, count]) => count));
    const notes = {
      'Keys with a value over 2 KiB': long,
      'Keys of another type': otherTypes,
      'Ids with no key': missing,
    };
    return [
      ...sorted.map(([value, count]) => `${formatCount(count).padStart(keys.length)}  ${quoted(value)}`),
      `Keys counted: ${keys}. Distinct values: ${formatCount(sorted.length)}.`,
      ...Object.entries(notes).flatMap(([label, count]) =>
        count > 0 ? [`${label}: ${formatCount(count)}.`] : [],
      ),
    ].join('\n');
  }

  private sorted(): [Bytes, number][] {
    return [...this.counts].sort(([a, aCount], [b, bCount]) => bCount - aCount || (a < b ? -1 : 1));
  }

  private count(value: Bytes, times: number): void {
    this.counts.set(value, (this.counts.get(value) ?? 0) + times);
  }

  private async read<Name extends TallyCall>(
    engine: Engine,
    name: Name,
    request: RequestOf<Name>,
  ): Promise<ReplyOf<Name>> {
    const block = await engine.call(name, { ...request, db: this.db });
    for (const [index, value] of block.values.entries()) this.count(value, block.counts[index]);
    for (const record of block.records) {
      const coding = await codingOf(this.tour.member, this.db, record.coding);
      const items = coding && decodeRecord(coding, record);
      if (!items) throw new Failure('A packed value cannot be decoded. Run shardlet verify.');
      if (items.size > MAX_VALUE_BYTES) this.others.long++;
      else this.count(items.word(0), 1);
    }
    for (const group of ['long', 'otherTypes', 'missing'] as const) this.others[group] += block[group];
    return block;
  }

  /** Follows the keys that a block left out to wherever their slots go. */
  private async addUnstable({ unstable }: { unstable: Bytes[] }): Promise<void> {
    for (const key of unstable) {
      await this.tour.at(slotOf(bufferOf(key)), async (engine) => {
        const block = await this.read(engine, 'maintenance.inspect.tallyKeys', { keys: [key] });
        if (block.unstable.length > 0) throw unstableSlot();
      });
    }
  }
}
