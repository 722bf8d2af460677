// The data of the open-loop loads, and what an application does with it.
import type { Bytes } from '../../src/common/bytes.js';
import { argumentsOf, type KeyFamily, keyOf, writeOf } from '../applications/family.js';
import { documentRows, placeRows, realAt, untuned } from '../applications/workloads.js';
import type { Command } from '../support/connection.js';
import { random } from '../support/data.js';

export const NAMESPACES = ['app:*'];

const PLACES = 40_000;
/** An application reads a longer set by its members. */
const MAX_LISTED_MEMBERS = 100;

/** One key, as an application uses it. A write changes the value, and keeps it about as large as it was. */
export class Key {
  readonly name: Bytes;

  constructor(
    readonly family: KeyFamily,
    private readonly index: number,
  ) {
    this.name = keyOf(family, index);
  }

  creation(): Command {
    return writeOf(this.family, this.index);
  }

  /** `draw` is any number, and picks among the type's commands and the key's items. */
  read(draw: number): Command {
    const { name, family } = this;
    const isWhole = draw % 2 === 0;
    switch (family.type) {
      case 'string':
        return ['GET', name];
      case 'hash':
        return isWhole ? ['HGETALL', name] : ['HGET', name, this.pairOf(this.index, draw)[0]];
      case 'set': {
        const members = this.itemsOf(this.index);
        if (isWhole && members.length <= MAX_LISTED_MEMBERS) return ['SMEMBERS', name];
        return ['SISMEMBER', name, members[random(draw) % members.length]];
      }
      case 'zset':
        if (isWhole) return ['ZREVRANGE', name, '0', '9', 'WITHSCORES'];
        return ['ZSCORE', name, this.pairOf(this.index, draw)[1]];
      case 'list':
        return ['LRANGE', name, '0', '9'];
    }
  }

  /** The key's writes are numbered from 0. New items are those of another key of the family. */
  write(number: number): Command {
    const { name, family } = this;
    const adds = number % 2 === 0;
    const other = (series: number): number => random(this.index, series) % family.rows.length;
    switch (family.type) {
      case 'string':
        return ['SET', name, this.itemsOf(other(number))[0]];
      case 'hash':
        return ['HSET', name, ...this.pairOf(other(number), this.index + number)];
      case 'set':
        return [adds ? 'SADD' : 'SREM', name, this.itemsOf(other(number >> 1))[0]];
      case 'zset':
        return ['ZINCRBY', name, '60', this.pairOf(this.index, number)[1]];
      case 'list':
        return adds ? ['RPUSH', name, this.itemsOf(other(number))[0]] : ['LPOP', name];
    }
  }

  private itemsOf(index: number): Bytes[] {
    return argumentsOf(this.family.type, this.family.rows[index][1]);
  }

  private pairOf(index: number, draw: number): Bytes[] {
    const items = this.itemsOf(index);
    const first = 2 * (random(draw) % (items.length / 2));
    return items.slice(first, first + 2);
  }
}

/** At full scale, just over 100,000 keys of real data, of all five types, in an order that has nothing to do with them. */
export function realKeys(scale: number): Key[] {
  const real = realAt(scale);
  const { 'real-postcodes': _, ...others } = untuned(scale);
  const families = [
    real('doc:', 'string', documentRows()),
    real('place:', 'hash', placeRows().slice(0, PLACES)),
    ...Object.values(others),
  ].map((family) => ({ ...family, prefix: `app:${family.prefix}` }));
  return families
    .flatMap((family) => family.rows.map((_row, index) => new Key(family, index)))
    .map((key, place) => ({ key, order: random(place) }))
    .sort((a, b) => a.order - b.order)
    .map(({ key }) => key);
}
