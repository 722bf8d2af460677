import { bufferOf } from '../../common/bytes.js';
import { Items } from '../../format/items.js';
import { grisu } from './grisu.js';

const PRECISION = 17;
/** From 7.2 on, Redis prints a whole number up to this size with all its digits. */
const MAX_WHOLE_SCORE = 2 ** 62;

/** The value of a decimal number or of an infinity, as Redis spells it. */
export function parseScore(text: string): number {
  const value = Number(text);
  if (!Number.isNaN(value)) return value;
  return text[0] === '-' ? -Infinity : Infinity;
}

/** The value of a word that Redis has accepted as a number. C's strtod also takes hex, and stops at a zero byte. */
export function parseDouble(word: string): number {
  const hex = /^\s*([+-]?)0x([\da-f]*)\.?([\da-f]*)(?:p([+-]?\d+))?/i.exec(word);
  if (!hex) return parseScore(word.split('\0')[0].trim());
  const [, sign, whole, fraction, power = 0] = hex;
  return Number(`${sign}1`) * Number(`0x0${whole}${fraction}`) * 2 ** (Number(power) - 4 * fraction.length);
}

/** As printf's `%.Nf`, which rounds an exact half to the even digit where toFixed rounds it up. */
export function printFixed(value: number, decimals: number): string {
  const half = new RegExp(`^(.*\\.\\d{${decimals - 1}}[02468])50*$`).exec(value.toFixed(100));
  return half ? half[1] : value.toFixed(decimals);
}

/** A score as Redis 7.0 prints it (%.17g), or in the short form of later servers. */
export function printScore(value: number, shortest: boolean): string {
  if (value < 0 || Object.is(value, -0)) return `-${printScore(-value, shortest)}`;
  if (value === Infinity) return 'inf';
  if (Number.isInteger(value) && (shortest ? value <= MAX_WHOLE_SCORE : value < 10 ** PRECISION))
    return BigInt(value).toString();
  const [mantissa, power] = (shortest ? grisu(value) : roundedToEven(value)).split('e');
  const digits = mantissa.replace('.', '').replace(/0+$/, '');
  const exponent = Number(power);
  const decimals = digits.length - 1 - exponent;
  const isPlain = shortest
    ? (decimals >= -7 && decimals < 7) || (decimals > 0 && Math.abs(exponent) < 4)
    : exponent >= -4 && exponent < PRECISION;
  if (!isPlain) {
    const size = String(Math.abs(exponent)).padStart(shortest ? 1 : 2, '0');
    return `${withPoint(digits, 1)}e${power[0]}${size}`;
  }
  return exponent < 0 ? withPoint('0'.repeat(-exponent) + digits, 1) : withPoint(digits, exponent + 1);
}

function withPoint(digits: string, whole: number): string {
  return digits.length > whole
    ? `${digits.slice(0, whole)}.${digits.slice(whole)}`
    : digits.padEnd(whole, '0');
}

/** printf rounds an exact half to the even digit, and toExponential rounds it up. */
function roundedToEven(value: number): string {
  const half = /^(\d\.\d{15}[02468])50+(e.*)$/.exec(value.toExponential(100));
  return half ? half[1] + half[2] : value.toExponential(PRECISION - 1);
}

/** A sorted set's items as a listpack has them. Even Redis 7.0 keeps a large whole score there with all its digits. */
export function inListpack(items: Items): Items {
  const isWhole = (value: number): boolean => Number.isInteger(value) && Math.abs(value) <= MAX_WHOLE_SCORE;
  return withScores(items, (text) => (isWhole(Number(text)) ? printScore(Number(text), true) : text));
}

function withScores(items: Items, change: (text: string) => string): Items {
  return Items.of(items.words.map((word, index) => bufferOf(index % 2 ? change(word) : word)));
}

/** A sorted set's items with their scores printed anew. */
export function reprinted(items: Items, shortest: boolean): Items {
  return withScores(items, (text) => printScore(parseScore(text), shortest));
}
