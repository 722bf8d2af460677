// Grows phrases by joining neighbours that go together, and drops those that do not pay for their bytes.
import { type Bytes, bufferOf } from '../../common/bytes.js';
import { END, PHRASE } from './alphabet.js';
import { IntMap, pairKey } from './int-map.js';
import { MAX_DICTIONARY_BYTES, MAX_PHRASE_LENGTH, PHRASE_BYTES, type Phrase } from './model.js';
import { Trie } from './trie.js';

/** How many thousand symbols each round reads. Early ones need few, as they find what is most common. */
const GROWING_ROUNDS = [30, 30, 40, 50, 60, 80, 100, 150, 200, 250];
const PRUNING_ROUNDS = [300, 300];
/** In bits: how much likelier the sample must be if two symbols go together than if they met by chance. */
const MIN_EVIDENCE = 9;
const MAX_PHRASES = 9000;
/** What a phrase takes beside its text: its entry in the table of phrases, and in a code or two. */
const OVERHEAD_BYTES = PHRASE_BYTES + 5;
const SPACE = 32;

/** The items of one key that are coded as text, as their starts and ends in turn. */
export interface Texts {
  buffer: Buffer;
  bounds: number[];
}

export interface UsedPhrase extends Phrase {
  /** How often all keys together would use it. */
  uses: number;
}

interface Candidate extends UsedPhrase {
  /** The bits that it saves for each bit that it takes. */
  worth: number;
}

const IN_WORD = new Uint8Array(256).map((_, byte) => (/[a-z\d]/i.test(String.fromCharCode(byte)) ? 1 : 0));

/** Counts uses, and leaves out those of the first key: what only one key has is no use to others. */
class Tally {
  /** Positive for a count. While only one key has had a use, the bitwise complement of that key's number. */
  readonly counts = new IntMap();

  add(key: number, sample: number): void {
    const known = this.counts.get(key);
    if (known === 0) this.counts.set(key, ~sample);
    else if (known > 0) this.counts.set(key, known + 1);
    else if (known !== ~sample) this.counts.set(key, 1);
  }

  of(key: number): number {
    return Math.max(0, this.counts.get(key));
  }
}

class Round {
  private readonly trie: Trie;
  private readonly pool: Buffer;
  private readonly counts: Int32Array;
  private readonly shared = new Tally();
  private total = 0;
  private scale = 1;

  constructor(
    private readonly phrases: Phrase[],
    private readonly pairs?: Tally,
  ) {
    this.pool = bufferOf(phrases.map(({ text }) => text).join(''));
    this.trie = new Trie(this.pool, phrases.length);
    this.counts = new Int32Array(PHRASE + phrases.length);
    pairs?.counts.clear();
    let offset = 0;
    phrases.forEach(({ text, final }, index) => {
      this.trie.add(index, offset, text.length, final);
      offset += text.length;
    });
  }

  /** Reads samples from the `first` on, until it has seen this many symbols. Returns where the next round starts. */
  read(samples: Texts[], first: number, symbols: number, population: number): number {
    let read = 0;
    for (; read < samples.length && this.total < symbols; read++) {
      const { buffer, bounds } = samples[(first + read) % samples.length];
      for (let index = 0; index < bounds.length; index += 2) {
        this.readItem(buffer, bounds[index], bounds[index + 1], read);
      }
    }
    this.scale = population / read;
    return first + read;
  }

  /** The phrases that this round began with, each valued by what it saves over being spelled with the others. */
  kept(): Candidate[] {
    let end = 0;
    return this.phrases.map(({ text, final }, index) => {
      const start = end;
      end += text.length;
      let gain = -this.price(PHRASE + index);
      for (let at = start; at < end + (final ? 1 : 0); ) {
        let last = this.trie.match(this.pool, at, end, final) - 1;
        if (Trie.symbols[last] === PHRASE + index) last--;
        gain += this.price(Trie.symbols[last]);
        at = Trie.ends[last];
      }
      return this.candidate(text, final, this.shared.of(PHRASE + index), gain);
    });
  }

  /** New phrases, from the pairs of neighbours that occur together more often than chance would have it. */
  joined(): Candidate[] {
    const found: Candidate[] = [];
    this.pairs?.counts.visitAll((key, count) => {
      if (count < 0) return;
      const [left, right] = [key >>> 16, key & 0xffff];
      const gain = this.price(left) + this.price(right) - Math.log2(this.total / count);
      const evidence = count * (gain - Math.LOG2E * (1 - 2 ** -gain));
      if (evidence < MIN_EVIDENCE || count * this.scale * gain < 8 * OVERHEAD_BYTES) return;
      const text = this.textOf(left) + this.textOf(right);
      const final = right === END || (right >= PHRASE && this.phrases[right - PHRASE].final);
      if (text.length <= MAX_PHRASE_LENGTH) found.push(this.candidate(text, final, count, gain));
    });
    return found;
  }

  /**
   * A phrase is part of one word, or else holds whole words. One that took the first digit of a number, or the
   * last letter of a name, would come in many variants that all mean the same.
   */
  private readItem(text: Buffer, start: number, end: number, sample: number): void {
    let previous = -1;
    let previousStart = start;
    for (let at = start; at <= end; ) {
      const last = this.trie.match(text, at, end, true) - 1;
      const symbol = Trie.symbols[last];
      const next = Trie.ends[last];
      this.counts[symbol]++;
      this.total++;
      if (symbol >= PHRASE) this.shared.add(symbol, sample);
      if (this.pairs && previous >= 0) {
        const startsAtWord =
          previousStart === start || !(IN_WORD[text[previousStart - 1]] & IN_WORD[text[previousStart]]);
        const endsAtWord = next >= end || !(IN_WORD[text[next - 1]] & IN_WORD[text[next]]);
        let fits = startsAtWord && endsAtWord;
        if (!fits) {
          let inside = previousStart;
          while (inside < next && inside < end && IN_WORD[text[inside]]) inside++;
          fits = inside >= Math.min(next, end) || (inside === next - 1 && text[inside] === SPACE);
        }
        if (fits) this.pairs.add(pairKey(previous, symbol), sample);
      }
      previous = symbol;
      previousStart = at;
      at = next;
    }
  }

  private candidate(text: Bytes, final: boolean, count: number, gain: number): Candidate {
    const uses = count * this.scale;
    return { text, final, uses, worth: (uses * gain) / (8 * (text.length + OVERHEAD_BYTES)) };
  }

  private price(symbol: number): number {
    return Math.log2(this.total / (this.counts[symbol] + 1));
  }

  private textOf(symbol: number): Bytes {
    if (symbol >= PHRASE) return this.phrases[symbol - PHRASE].text;
    return symbol === END ? '' : String.fromCharCode(symbol);
  }
}

/** The most valuable candidates that fit in this many bytes and phrases. */
function best(candidates: Candidate[], bytes: number, most: number): Candidate[] {
  const taken = [new Set<Bytes>(), new Set<Bytes>()];
  return candidates
    .filter(({ worth }) => worth > 1)
    .sort((a, b) => b.worth - a.worth)
    .filter(({ text, final }) => {
      const known = taken[final ? 1 : 0];
      if (known.has(text) || text.length > bytes || most === 0) return false;
      known.add(text);
      bytes -= text.length;
      most--;
      return true;
    });
}

/** The phrases, which together are no longer than the dictionary less `reserved` bytes. */
export function trainPhrases(samples: Texts[], population: number, reserved: number): UsedPhrase[] {
  const room = MAX_DICTIONARY_BYTES - reserved;
  const pairs = new Tally();
  let phrases: Candidate[] = [];
  let next = 0;
  for (const thousands of GROWING_ROUNDS) {
    const round = new Round(phrases, pairs);
    next = round.read(samples, next, 1000 * thousands, population);
    phrases = best([...round.kept(), ...round.joined()], 2 * room, 2 * MAX_PHRASES);
  }
  for (const thousands of PRUNING_ROUNDS) {
    const round = new Round(phrases);
    next = round.read(samples, next, 1000 * thousands, population);
    phrases = best(round.kept(), room, MAX_PHRASES);
  }
  return phrases;
}
