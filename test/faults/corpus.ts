import assert from 'node:assert/strict';
import type { Random } from '../support/differential/random.js';
import type { Command, Value } from '../support/wire.js';
import { ask, eventually, times } from './helpers.js';

/** Each type has twice the bytes that training takes, since the background may pack some of its keys apart from the rest. */
const KEYS_A_TYPE = 100;

/** Small keys of every type, in words of their own, so that the codings of earlier ones suit them badly. */
export class Corpus {
  private readonly entries: { key: string; write: Command; read: Command; value: Value }[];

  constructor(prefix: string, random: Random) {
    const words = times(12, () => random.text(12, 'abcdefghijklmnopqrstuvwxyz'));
    const phrase = (count: number) => times(count, () => random.pick(words)).join(' ');
    this.entries = times(KEYS_A_TYPE, (id) => {
      const [text, items] = [phrase(120), times(12, (at) => `${at + 10} ${phrase(3)}`)];
      const pairs = items.flatMap((item, at) => [words[at], item]);
      const entry = (add: string, added: string[], [name, ...rest]: Command, value: Value) => {
        const key = `${prefix}${add}${id}`;
        return { key, write: [add, key, ...added], read: [name, key, ...rest], value };
      };
      const scored = items.flatMap((item, at) => [`${at}.5`, item]);
      return [
        entry('SET', [text], ['GET'], text),
        entry('HSET', pairs.slice(0, 16), ['HGETALL'], pairs.slice(0, 16)),
        entry('SADD', items.slice(0, 8), ['SMISMEMBER', ...items.slice(0, 9)], [...times(8, () => 1), 0]),
        entry('ZADD', scored, ['ZRANGE', 0, -1], items),
        entry('RPUSH', items, ['LRANGE', 0, -1], items),
      ];
    }).flat();
  }

  get keys(): string[] {
    return this.entries.map(({ key }) => key);
  }

  async write(port: number): Promise<void> {
    await ask(port, [['DEL', ...this.keys], ...this.entries.map(({ write }) => write)]);
  }

  /** `countPlain` asks Redis itself how many of the keys exist. One that its coding does not shrink stays plain. */
  async pack(port: number, countPlain: (keys: string[]) => Promise<unknown>): Promise<void> {
    await eventually(async () => {
      await ask(port, [['SHARDLET', 'PACK', ...this.keys]]);
      assert.ok(Number(await countPlain(this.keys)) < this.keys.length / 2, 'most keys are packed');
    });
  }

  async check(port: number): Promise<void> {
    const reads = this.entries.map(({ read }) => read);
    assert.deepEqual(
      await ask(port, reads),
      this.entries.map(({ value }) => value),
    );
  }

  async remove(port: number): Promise<void> {
    await ask(port, [['DEL', ...this.keys]]);
  }
}
