// The bytes that keys, fields and values are made of, chosen to sit on the edges of every coding.
import { Random } from './random.js';

const HEX = '0123456789abcdef';
const LETTERS = 'abcdefghijklmnopqrstuvwxyz';
const BYTES = String.fromCharCode(...Array(256).keys());
const CITIES = ['Lisbon', 'Nairobi', 'Osaka', 'S\xc3\xa3o Paulo', 'Winnipeg', 'Wellington'];

export const INTEGER_EDGES = [7n, 8n, 12n, 15n, 16n, 23n, 24n, 31n, 32n, 53n, 56n, 63n, 64n]
  .flatMap((bits) => [-1n, 0n, 1n].flatMap((step) => [2n ** bits + step, -(2n ** bits) + step]))
  .map(String);

/** Texts that look like integers, of which Redis accepts none as one. */
export const NEAR_INTEGERS = [
  '',
  '007',
  '-0',
  '+1',
  ' 1',
  '1 ',
  '1.0',
  '1.5',
  '1e3',
  '0x10',
  '-',
  '1\0',
  'nan',
];

export function uuid(random: Random): string {
  return [8, 4, 4, 4, 12].map((length) => random.text(length, HEX)).join('-');
}

export function json(random: Random): string {
  return JSON.stringify({
    id: random.below(1e6),
    city: random.pick(CITIES),
    plan: random.pick(['free', 'team', 'enterprise']),
    visits: random.below(500),
    newsletterSubscription: random.chance(0.5),
  });
}

export function wideInteger(random: Random): string {
  return String(BigInt.asIntN(random.pick([24, 56, 64]), BigInt(`0x${random.text(16, HEX)}`)));
}

const ODD_MAKERS: ((random: Random) => string)[] = [
  (r) => r.pick(INTEGER_EDGES),
  (r) => r.pick(NEAR_INTEGERS),
  (r) => String(r.between(-20, 300)),
  (r) => String(r.between(-9999, 9999) / 100),
  wideInteger,
  uuid,
  (r) => uuid(r).toUpperCase(),
  (r) => uuid(r).replace(/.$/, r.pick(['', 'F', 'g', '00'])),
  (r) => r.text(r.pick([2, 15, 16, 17, 31, 32, 33, 40, 64, 128, 130]), r.pick([HEX, HEX.toUpperCase()])),
  json,
  (r) => r.text(r.between(1, 12), LETTERS),
  (r) => r.text(r.between(1, 24), BYTES),
  (r) => r.text(r.between(15, 17), r.pick([LETTERS, BYTES])),
  (r) => r.text(r.between(52, 66), r.pick([LETTERS, BYTES])),
  (r) => r.text(r.between(65, 600), r.pick([LETTERS, BYTES, 'ab'])),
  (r) => String.fromCharCode(r.between(0xf0, 0xff)) + r.text(r.pick([0, 1, 2, 8, 15, 16, 17]), BYTES),
  (r) => r.text(r.between(1, 6), '\0\r\n *?[]\\{}:'),
];

export function oddText(random: Random): string {
  if (random.chance(0.003)) return json(random).repeat(random.between(8, 200));
  return random.pick(ODD_MAKERS)(random);
}

/** `count` distinct results of `make`, the same in every run. */
export function vocabulary(count: number, make: (random: Random) => string, first: string[] = []): string[] {
  const random = new Random(count);
  const texts = new Set(first);
  while (texts.size < count) texts.add(make(random));
  return [...texts];
}
