// Cuts an item into bytes, phrases and copies. Each leads from one place in the item to a later one at a price in
// bits, and the cut is the cheapest path from the item's start to its end.
import {
  bucketOf,
  COPY,
  DICTIONARY_COPY,
  distanceCodeOf,
  extraBitsOf,
  firstCodeOf,
  laterCodeOf,
  MIN_COPY,
  PHRASE,
} from './alphabet.js';
import { CopyFinder } from './copies.js';
import type { Model } from './model.js';
import { output, type SymbolWriter } from './symbol-writer.js';
import { Trie } from './trie.js';

/** An item is cut in blocks of this size. No copy crosses a block, so every length of a copy has a symbol. */
const BLOCK_BYTES = 2 ** 14;
/** A copy this long is taken without a look at what it covers. */
const LONG_COPY = 200;
/** A phrase this long is not weighed against shorter ones. */
const LONG_PHRASE = 8;
/** No other copy is looked for until this near the end of the latest. */
const SEARCH_MARGIN = 3;
/** In bits. A copy is slower to decode than a phrase. */
const COPY_PENALTY = 2;
/** A place is passed over unless it is this many bits cheaper than the furthest that a phrase reaches. */
const MIN_LEAD = 4;
const UNREACHED = 2 ** 30;

// For each place in a block: the cheapest way there, and the code that follows it.
const [prices, origins, symbols, sources, codes, path] = Array.from(
  { length: 6 },
  () => new Int32Array(BLOCK_BYTES + 2),
);

/** Finds copies in the part of the record that has been written already. */
export const earlier = new CopyFinder();

export class TextWriter {
  private readonly trie: Trie;
  private readonly dictionary: CopyFinder;

  constructor(
    private readonly model: Model,
    private readonly writer: SymbolWriter,
  ) {
    this.dictionary = CopyFinder.over(model.dictionary);
    this.trie = new Trie(model.dictionary, model.phrasesEnd - PHRASE);
    for (let symbol = PHRASE; symbol < model.phrasesEnd; symbol++) {
      const place = model.phrasePlace(symbol);
      this.trie.add(symbol - PHRASE, place >> 8, place & 255, symbol >= model.openEnd);
    }
  }

  write(column: number, text: Buffer, start: number, end: number): void {
    codes[0] = firstCodeOf(column);
    for (; end - start > BLOCK_BYTES; start += BLOCK_BYTES) {
      this.explore(text, start, start + BLOCK_BYTES, false);
      this.follow(BLOCK_BYTES);
      codes[0] = codes[BLOCK_BYTES];
    }
    this.explore(text, start, end, true);
    this.follow(end - start + 1);
  }

  private explore(text: Buffer, start: number, end: number, endsItem: boolean): void {
    const { trie, writer, dictionary } = this;
    const goal = end - start + (endsItem ? 1 : 0);
    prices.fill(UNREACHED, 1, goal + 1);
    // The latest copy. It may also stop short, at any place that something else reaches.
    let copyFrom = 0;
    let copyTo = 0;
    let copySource = 0;
    let frontier = 0;
    for (let place = 0; place < goal; place++) {
      if (prices[place] === UNREACHED) continue;
      if (place < copyTo && place - copyFrom >= MIN_COPY) this.offerCopy(copyFrom, place, copySource);
      if (place < frontier && prices[place] + MIN_LEAD >= prices[frontier]) continue;
      const at = start + place;
      const code = codes[place];
      const longest = trie.match(text, at, end, endsItem) - 1;
      const reach = Trie.ends[longest] - at;
      for (let index = longest; index >= 0; index--) {
        const symbol = Trie.symbols[index];
        const own = writer.ownPrice(code, symbol);
        if (own === 0 && index < longest) continue;
        this.offer(place, Trie.ends[index] - start, symbol, own || writer.escapedPrice(code, symbol), 0);
        if (own !== 0 && reach >= LONG_PHRASE) break;
      }
      frontier = Math.max(frontier, place + reach);
      if (at + MIN_COPY > end) continue;
      if (copyTo - place < SEARCH_MARGIN) {
        const least = Math.max(MIN_COPY - 1, reach, copyTo - place);
        const near = earlier.find(text, at, end, least);
        const far = dictionary.find(text, at, end, Math.max(least, near) + 1);
        if (near > 0 || far > 0) {
          copyFrom = place;
          copyTo = place + (far || near);
          copySource = far > 0 ? ~dictionary.source : at - earlier.source;
          this.offerCopy(copyFrom, copyTo, copySource);
          if (copyTo - place >= LONG_COPY) place = copyTo - 1;
        }
      }
      earlier.add(at);
    }
  }

  /** A source is a distance back, or the complement of an offset in the dictionary. */
  private offerCopy(from: number, to: number, source: number): void {
    const { writer } = this;
    const code = codes[from];
    const bucket = bucketOf(to - from - MIN_COPY);
    const symbol = (source < 0 ? DICTIONARY_COPY : COPY) + bucket;
    let price = COPY_PENALTY + writer.price(code, symbol) + extraBitsOf(bucket);
    if (source < 0) price += this.model.offsetBits;
    else {
      const distance = bucketOf(source - 1);
      price += writer.price(distanceCodeOf(code), distance) + extraBitsOf(distance);
    }
    this.offer(from, to, symbol, price, source);
  }

  private offer(from: number, to: number, symbol: number, price: number, source: number): void {
    if (prices[from] + price >= prices[to]) return;
    const { model } = this;
    prices[to] = prices[from] + price;
    origins[to] = from;
    symbols[to] = symbol;
    sources[to] = source;
    codes[to] =
      symbol >= PHRASE && symbol < model.anchorsEnd ? model.codeAfter(symbol) : laterCodeOf(codes[from]);
  }

  private follow(goal: number): void {
    const { writer } = this;
    let steps = 0;
    for (let place = goal; place > 0; place = origins[place]) path[steps++] = place;
    while (steps > 0) {
      const to = path[--steps];
      const code = codes[origins[to]];
      const source = sources[to];
      if (source === 0) {
        writer.symbol(code, symbols[to]);
        continue;
      }
      writer.number(code, to - origins[to] - MIN_COPY, source < 0 ? DICTIONARY_COPY : COPY);
      if (source < 0) output.write(~source, this.model.offsetBits);
      else writer.number(distanceCodeOf(code), source - 1);
    }
  }
}
