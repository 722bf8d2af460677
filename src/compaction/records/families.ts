import { groupBy, sumOf } from '../../common/arrays.js';
import type { Bytes } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { StoredRecord } from '../../engine/calls/stores.js';
import { builtInId, type Codings } from '../../engine/codings.js';
import type { Member } from '../../engine/member.js';
import { Coding } from '../../format/codings/coding.js';
import { type Items, VALUE_TYPES, type ValueType } from '../../format/items.js';
import { RECORD_HEADER_BYTES } from '../../format/sizes.js';
import { patiently } from '../../maintenance/codings.js';
import { decodeRecord, unlessDamaged } from '../../maintenance/records.js';
import type { PlannerThread } from '../planner-thread.js';

const MAX_SEGMENTS = 3;
/** A store can list 123 codings. This leaves room for each type's widest family, and for codings that are being replaced. */
const MAX_FAMILIES_A_NAMESPACE = 96;
/** For a prefix to be a family of its own, its keys must be this share of their type's bytes in the sample. */
const MIN_SHARE = 0.02;
/** They must also be this large in all, unless they are most of their type. */
const MIN_FAMILY_BYTES = 256 * 1024;
/** With less, no trained coding pays. */
const MIN_TRAINING_BYTES = 16 * 1024;
const MAX_TRAINING_BYTES = 4 * 2 ** 20;
const MAX_TRAINING_KEYS = 20_000;
/** One key in this many is kept from training, to judge the coding by. */
const HELD_OUT_EVERY = 10;
/** A fresh coding replaces the present one if it makes the family this much smaller, its own size included. */
const CLEARLY_BETTER = 0.96;

/** Redis keeps a second copy of each coding, so the keys that use one must pay for its bytes twice. */
export const COPIES_OF_A_CODING = 2;

/** A key's value, and what it takes now if it is packed. */
export interface Sampled {
  key: Bytes;
  namespace: Glob;
  type: ValueType;
  items: Items;
  storedBytes?: number;
  /** It has a trained coding, which can be deleted only if it moves to its family's, so it moves even if it grows. */
  isBound?: boolean;
}

/** Which coding a family uses, and what it was chosen on. */
export interface Choice {
  id: string;
  sampleBytes: number;
  population: number;
  /** The share of their size that it left to values it had not seen. */
  ratio: number;
  at: number;
}

function stemOf(type: ValueType, { pattern }: Glob): Bytes {
  return `family:${builtInId(type)}${pattern.length}:${pattern}`;
}

/** A key's field up to each of its first colons. These name its families. */
export function keyPrefixesOf(field: Bytes): Bytes[] {
  const prefixes: Bytes[] = [];
  for (
    let at = field.indexOf(':');
    at >= 0 && prefixes.length < MAX_SEGMENTS;
    at = field.indexOf(':', at + 1)
  )
    prefixes.push(field.slice(0, at + 1));
  return prefixes;
}

/** The families that a key may belong to, the narrowest first. The last is that of all keys of its type. */
function familiesOf({ key, namespace, type }: Sampled): Bytes[] {
  const stem = stemOf(type, namespace);
  const names = [stem];
  for (const prefix of keyPrefixesOf(key.slice(namespace.prefix.length))) names.unshift(stem + prefix);
  return names;
}

/**
 * Sorts a sample into families. Each key in it stands for `weight` keys. The `earlier` families that have trained
 * codings count towards the limit.
 */
export function groupByFamily<S extends Sampled>(
  sample: S[],
  weight: number,
  earlier: ReadonlyMap<Bytes, Pick<Choice, 'id'>> = new Map(),
): Map<Bytes, S[]> {
  const admitted = new Set([...earlier].flatMap(([name, { id }]) => (id.length > 1 ? [name] : [])));
  const full = new Set<Glob>();
  function admits(name: Bytes, namespace: Glob): boolean {
    if (admitted.has(name) || full.has(namespace)) return admitted.has(name);
    const stems = VALUE_TYPES.map((type) => stemOf(type, namespace));
    const count = [...admitted].filter((other) => stems.some((stem) => other.startsWith(stem))).length;
    if (count < MAX_FAMILIES_A_NAMESPACE) admitted.add(name);
    else full.add(namespace);
    return admitted.has(name);
  }
  const sizes = new Map<Bytes, { bytes: number; keys: number }>();
  const named = sample.map((one) => ({ names: familiesOf(one), bytes: one.items.size }));
  for (const { names, bytes } of named) {
    for (const name of names) {
      const size = sizes.get(name) ?? { bytes: 0, keys: 0 };
      sizes.set(name, { bytes: size.bytes + bytes, keys: size.keys + 1 });
    }
  }
  return groupBy(sample, ({ namespace }, index) => {
    const { names } = named[index];
    const widest = names[names.length - 1];
    const all = sizes.get(widest)?.bytes ?? 0;
    const standsAlone = (name: Bytes): boolean => {
      const { bytes = 0, keys = 0 } = sizes.get(name) ?? {};
      const isLarge = bytes * weight >= MIN_FAMILY_BYTES || bytes >= all / 2;
      return keys >= HELD_OUT_EVERY && bytes >= all * MIN_SHARE && isLarge && admits(name, namespace);
    };
    return names.find(standsAlone) ?? widest;
  });
}

/** The keys of a family to train a coding on, and others to measure it by. */
export function splitSample<S extends Sampled>(group: S[]): { training: S[]; heldOut: S[] } {
  const heldOut = group.filter((_, index) => index % HELD_OUT_EVERY === 0);
  let room = MAX_TRAINING_BYTES;
  const training = group.filter(({ items }, index) => {
    if (index % HELD_OUT_EVERY === 0) return false;
    room -= items.size;
    return room > 0;
  });
  return {
    training: training.slice(0, MAX_TRAINING_KEYS),
    heldOut: heldOut.slice(0, MAX_TRAINING_KEYS / HELD_OUT_EVERY),
  };
}

/** The families of one database: keys that are alike, and share a coding. All proxies see the same choices. */
export class Families {
  /** Only families whose coding may be used have one. */
  readonly choices = new Map<Bytes, Choice>();
  /** The ids of the codings that are to be deleted once no record has them. */
  readonly retired = new Set<string>();
  /** The names of all families. */
  names: Bytes[] = [];

  constructor(
    private readonly member: Member,
    private readonly db: number,
    private readonly patienceMs = 0,
  ) {}

  async load(): Promise<this> {
    const fields = await this.onCodings((codings) => codings.list(this.db));
    this.choices.clear();
    this.retired.clear();
    // A SWAPDB can put a mark in a database that does not have its coding. Such a mark counts for nothing.
    for (const name of fields.keys()) if (fields.has(`retired:${name}`)) this.retired.add(name);
    this.names = [...fields.keys()].filter((name) => name.startsWith('family:'));
    for (const name of this.names) {
      const choice: Choice = JSON.parse(fields.get(name) as Bytes);
      const isBuiltIn = choice.id.length === 1;
      if (isBuiltIn || (fields.has(choice.id) && !this.retired.has(choice.id)))
        this.choices.set(name, choice);
    }
    return this;
  }

  /** A namespace's families, each with the part of its name that is a part of its keys' names. */
  of(namespace: Glob): { name: Bytes; keyPrefix: Bytes }[] {
    return VALUE_TYPES.map((type) => stemOf(type, namespace)).flatMap((stem) =>
      this.names.flatMap((name) =>
        name.startsWith(stem) ? [{ name, keyPrefix: name.slice(stem.length) }] : [],
      ),
    );
  }

  /** No store takes up a retired coding, and compaction moves the records that have it to another. */
  async retire(ids: string[]): Promise<void> {
    const marks = Object.fromEntries(ids.map((id) => [`retired:${id}`, '']));
    if (ids.length > 0) await this.onCodings((codings) => codings.put(this.db, marks));
  }

  async delete(names: Bytes[]): Promise<void> {
    if (names.length > 0) await this.onCodings((codings) => codings.delete(this.db, names));
  }

  /** The id of the coding for a key, if one has been chosen. */
  idFor(one: Sampled): string | undefined {
    for (const name of familiesOf(one)) if (this.choices.has(name)) return this.choices.get(name)?.id;
    return undefined;
  }

  /** The coding that a key should get. Another process may have replaced and deleted its family's since load(). */
  async chosenFor(one: Sampled): Promise<{ id: string; coding: Coding }> {
    const id = this.idFor(one) ?? builtInId(one.type);
    try {
      return { id, coding: await this.codingOf(id) };
    } catch (error) {
      await this.load();
      if (this.idFor(one) === id) throw error;
      return this.chosenFor(one);
    }
  }

  private codingOf(id: string): Promise<Coding> {
    return this.onCodings((codings) => codings.fetch(this.db, id));
  }

  /** Unset if the coding is missing or damaged. */
  soundCodingOf(id: string): Promise<Coding | undefined> {
    return this.codingOf(id).catch(unlessDamaged);
  }

  /** Unset if the record or its coding is damaged. */
  async decode(record: StoredRecord): Promise<{ type: ValueType; items: Items } | undefined> {
    const coding = this.member.codings.atHand(record.coding) ?? (await this.soundCodingOf(record.coding));
    const items = coding && decodeRecord(coding, record);
    return items && { type: coding.type, items: items.copy() };
  }

  /** Trains a coding for a family, and makes it the family's if it is clearly better than what there is. */
  async train(name: Bytes, group: Sampled[], weight: number, planner: PlannerThread): Promise<void> {
    const { type } = group[0];
    const population = Math.round(group.length * weight);
    const keysACopy = population / COPIES_OF_A_CODING;
    const { training, heldOut } = splitSample(group);
    const bytes = await planner.call(
      'trainCoding',
      type,
      training.map(({ items }) => items),
      keysACopy,
    );
    const sizeWith = (coding: Coding): number =>
      sumOf(heldOut, ({ items, storedBytes = Infinity, isBound }) =>
        Math.min(coding.sizeOf(items) + RECORD_HEADER_BYTES, isBound ? Infinity : storedBytes),
      );
    const present = await this.chosenFor(group[0]);
    let [id, size] = [present.id, sizeWith(present.coding)];
    const fresh = bytes && Coding.parse(Buffer.from(bytes));
    if (fresh) {
      const freshSize = sizeWith(fresh);
      const shareOfCoding = (fresh.bytes.length * heldOut.length) / keysACopy;
      if (freshSize + shareOfCoding < size * CLEARLY_BETTER)
        [id, size] = [await this.onCodings((codings) => codings.add(this.db, fresh)), freshSize];
    }
    const plainSize = sumOf(heldOut, ({ items }) => items.size);
    const ratio = size / Math.max(plainSize, 1);
    const choice = {
      id,
      sampleBytes: sumOf(group, ({ items }) => items.size),
      population,
      ratio,
      at: Date.now(),
    };
    await this.onCodings((codings) => codings.put(this.db, { [name]: JSON.stringify(choice) }));
    this.choices.set(name, choice);
  }

  /**
   * Whether a family has grown or drifted so far since its coding was chosen that another may be better.
   * A full sample would be `growth` times this one.
   */
  needsTraining(name: Bytes, group: Sampled[], weight: number, growth = 1): boolean {
    const choice = this.choices.get(name);
    const bytes = sumOf(group, ({ items }) => items.size);
    if (!choice) return bytes * growth >= MIN_TRAINING_BYTES;
    const hasMoreToLearnFrom =
      bytes * growth > 2 * choice.sampleBytes && choice.sampleBytes < MAX_TRAINING_BYTES / 2;
    const hasDecayed = sumOf(group, ({ storedBytes = 0 }) => storedBytes) > 1.15 * choice.ratio * bytes;
    // More keys pay for a larger coding.
    const hasGrown = group.length * weight > 3 * choice.population;
    return hasMoreToLearnFrom || hasDecayed || hasGrown;
  }

  private onCodings<T>(step: (codings: Codings) => Promise<T>): Promise<T> {
    return patiently(this.member, this.patienceMs, () => step(this.member.codings));
  }
}
