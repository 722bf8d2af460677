import { describe, expect, test, vi } from 'vitest';
import { stats } from '../../src/common/stats.js';
import { PieceSearch } from '../../src/compaction/purge/pieces.js';
import { Coding } from '../../src/format/codings/coding.js';
import { trainCoding } from '../../src/format/codings/train.js';
import { Items } from '../../src/format/items.js';
import { SymbolTable } from '../../src/format/symbols/symbol-table.js';
import { Verified } from '../../src/format/verified.js';
import { Random } from '../support/differential/random.js';

const itemsOf = (...words: string[]) => Items.of(words.map((word) => Buffer.from(word, 'latin1')));

describe('what the proxy encodes', () => {
  test.for([
    ['string', ['value'], ['valuE']],
    ['string', ['x'.repeat(100)], [`${'x'.repeat(99)}y`]],
    ['list', ['a', 'b'], ['b', 'a']],
    ['list', ['a', 'b'], ['a']],
    ['hash', ['ab', 'c'], ['a', 'bc']],
    ['set', ['30', '1', '2'], ['1', '2', '2']],
  ] as const)('is refused if the %s %j would come back as %j', ([type, words, wrong]) => {
    const coding = Coding.parse(Coding.untrained(type).bytes);
    expect(Verified.encode(coding, itemsOf(...words))?.keep()).toEqual(coding.encode(itemsOf(...words)));
    const before = stats.rejectedEncodings;
    for (const body of [coding.encode(itemsOf(...wrong)), Buffer.alloc(0)]) {
      vi.spyOn(coding, 'encode').mockReturnValueOnce(body);
      expect(Verified.encode(coding, itemsOf(...words))).toBeUndefined();
    }
    expect(stats.rejectedEncodings).toBe(before + 2);
  });

  test('is refused if its symbols spell anything else', () => {
    const table = SymbolTable.of(['ab', 'c']);
    const verify = (...codes: number[]) => {
      vi.spyOn(table, 'encode').mockImplementationOnce((_, _start, _end, target) =>
        Buffer.from(codes).copy(target),
      );
      return Verified.encode(table, new Items(Buffer.from('abc!c'), [0, 4], 1))?.keep();
    };
    expect(verify(0, 1, 255, 33)).toEqual(Buffer.of(0, 1, 255, 33));
    for (const codes of [
      [0, 1],
      [1, 0, 255, 33],
      [0, 1, 255],
      [0, 1, 255, 34],
      [0, 1, 255, 33, 1],
      [0, 2],
    ])
      expect(verify(...codes), String(codes)).toBeUndefined();
  });
});

describe('the pieces of a dictionary', () => {
  test('are found wherever String.includes finds them', () => {
    const random = new Random(1);
    for (const alphabet of ['ab', '\x00\xff\x80']) {
      const texts = Array.from({ length: 30 }, () => random.text(random.below(300), alphabet));
      const whole = texts.join('');
      const pieces = Array.from({ length: 400 }, () => {
        const at = random.below(whole.length);
        return whole.slice(at, at + random.pick([1, 2, 3, 7, 8, 15, 16, 33, 128, 255]));
      });
      const search = new PieceSearch(pieces);
      const items = itemsOf(...texts);
      for (const index of texts.keys()) search.search(items.buffer, items.startOf(index), items.endOf(index));
      const absent = pieces.filter((piece) => !texts.some((text) => text.includes(piece)));
      expect(absent.length).toBeGreaterThan(10);
      expect(search.unseen).toEqual(new Set(absent));
    }
  });

  test("of a coding are its field names, its phrases and its numbers' bases, all from its samples", () => {
    const random = new Random(2);
    const rows = Array.from({ length: 500 }, () => [
      ...['card', String(4_000_000_000_000 + random.below(1e6))],
      ...['city', random.pick(['Ouagadougou', 'Antananarivo'])],
    ]);
    const samples = rows.map((row) => itemsOf(...row));
    const { pieces } = trainCoding('hash', samples, 100_000);
    expect(pieces).toEqual(
      expect.arrayContaining(['card', 'Ouagadougou', expect.stringMatching(/^40{6}\d{6}$/)]),
    );
    expect(pieces.filter((piece) => !rows.flat().some((word) => word.includes(piece)))).toEqual([]);
  });
});
