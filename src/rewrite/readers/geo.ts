// The commands that read a sorted set as places.
import type { Bytes } from '../../common/bytes.js';
import type { Dialect } from '../../engine/server-settings.js';
import type { Items } from '../../format/items.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, Marker } from '../../resp/replies.js';
import { array, bulk, integer, nil } from '../../resp/values.js';
import {
  box,
  cellAt,
  circle,
  distance,
  hashOf,
  MAX_STEP,
  type Point,
  pointOf,
  polygon,
  rangesFor,
  type Shape,
} from './geometry.js';
import { integerAt, Rejection, toDouble, UNKNOWN_OPTION } from './reader.js';
import { parseDouble, parseScore, printFixed, printScore } from './scores.js';
import { double, onOne, pairsOf, type Question, type ValueReader, wordsFrom } from './value.js';

const METERS = new Map(Object.entries({ m: 1, km: 1000, ft: 0.3048, mi: 1609.34 }));
const ALPHABET = '0123456789bcdefghjkmnpqrstuvwxyz';
const NUMBER = /^[+-]?(inf(inity)?|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|0x[\da-f]+\.?[\da-f]*(p[+-]?\d+)?)$/i;
const NO_MEMBER = 'ERR could not decode requested zset member';

type Locate = (member: Bytes) => Point | undefined;

function locatorOf(items: Items, dialect: Dialect): Locate {
  const scores = pairsOf(items);
  return (member) =>
    scores.has(member) ? pointOf(parseScore(scores.get(member) as Bytes), dialect) : undefined;
}

function unitAt(frame: Frame, word: number): number {
  const meters = METERS.get(frame.option(word));
  if (!meters) throw new Rejection('ERR unsupported unit provided. please use M, KM, FT, MI');
  return meters;
}

/** Redis does not look at the radius of GEORADIUSBYMEMBER unless the key exists. */
function radiusAt(frame: Frame, word: number): number {
  const text = frame.word(word);
  const radius = parseDouble(text);
  const overflows = !Number.isFinite(radius) && !/inf/i.test(text);
  if (!NUMBER.test(text) || overflows) throw new Rejection('ERR need numeric radius');
  if (radius < 0) throw new Rejection('ERR radius cannot be negative');
  return radius;
}

function position(point: Point, { protocol, server }: Question): Buffer {
  const isShort = !server.dialect.valkey && server.dialect.version >= 800;
  const print = (value: number): string =>
    isShort ? printScore(value, true) : printFixed(value, 17).replace(/\.?0+$/, '');
  return array(point.map((value) => double(print(value), protocol)));
}

/** Four decimals. From 7.2 on, Redis multiplies before it rounds. */
function length(value: number, { hasOldScores }: Dialect): Buffer {
  if (hasOldScores) return bulk(printFixed(value, 4));
  const scaled = value * 10_000;
  const rounded = scaled % 2 === 0.5 ? Math.floor(scaled) : Math.round(scaled);
  return bulk((rounded / 10_000).toFixed(4));
}

/** The standard geohash, whose grid goes up to the poles. Its eleventh letter has no bits left. */
function geohashOf(point: Point): Buffer {
  const hash = hashOf(cellAt(point, MAX_STEP, [180, 90]));
  const letters = Array.from({ length: 10 }, (_, at) => ALPHABET[Math.floor(hash / 2 ** (47 - 5 * at)) % 32]);
  return bulk(`${letters.join('')}0`);
}

interface Search {
  shape: Shape;
  /** The meters in a unit of the reply. */
  unit: number;
  /** 1 for the nearest first, -1 for the farthest, or 0. */
  order: number;
  count: number;
  flags: Set<string>;
}

/** `opening` spells the arguments of the older commands as the options of GEOSEARCH that come in their place. */
function searchOf({ frame, server }: Question, opening: string[], locate: Locate): Search {
  const search = { unit: 1, order: 0, count: Infinity, flags: new Set<string>() };
  const implied = [...opening];
  let word = 2;
  const number = (): number => parseDouble(frame.word(word++));
  const point = (): Point => [number(), number()];
  let center: Point = [0, 0];
  let shapeAround = (at: Point): Shape => circle(at, 0);
  while (word < frame.count) {
    const option = implied.shift() ?? frame.option(word++);
    if (option === 'fromlonlat') {
      center = point();
    } else if (option === 'frommember') {
      center = centerAt(frame.word(word++), locate, server.dialect);
    } else if (option === 'byradius' || option === 'bybox') {
      const sizes = option === 'bybox' ? point() : [radiusAt(frame, word++)];
      search.unit = unitAt(frame, word++);
      const [width, height] = sizes.map((size) => size * search.unit);
      shapeAround = (at) => (option === 'bybox' ? box(at, width, height) : circle(at, width));
    } else if (option === 'bypolygon') {
      const vertices = Array.from({ length: number() }, point);
      shapeAround = () => polygon(vertices);
    } else if (option === 'count') search.count = integerAt(frame, word++);
    else if (option === 'asc' || option === 'desc') search.order = option === 'asc' ? 1 : -1;
    else if (/^(any|withdist|withhash|withcoord)$/.test(option)) search.flags.add(option);
    else throw new Rejection(UNKNOWN_OPTION);
  }
  if (search.count < Infinity && !search.flags.has('any')) search.order ||= 1;
  return { ...search, shape: shapeAround(center) };
}

function centerAt(member: Bytes, locate: Locate, { valkeyVersion }: Dialect): Point {
  const center = locate(member);
  if (center) return center;
  throw new Rejection(
    valkeyVersion >= 900 ? `ERR member ${member.split('\0')[0]} does not exist` : NO_MEMBER,
  );
}

/** Lua passes a position on as two strings, and a missing one as the nil of a string. */
function retypePosition(reply: Buffer, { protocol }: Question): Buffer {
  if (reply[0] !== Marker.array) return nil(protocol, '*');
  return protocol === 3 ? array(elementsOf(reply).map(toDouble)) : reply;
}

function searching(...opening: string[]): ValueReader {
  return {
    ...onOne('zset', (items, question) => {
      const { dialect } = question.server;
      const { shape, unit, order, count, flags } = searchOf(question, opening, locatorOf(items, dialect));
      const entries = Array.from(pairsOf(items), ([member, score]) => ({ member, score: parseScore(score) }));
      const found = rangesFor(shape)
        .flatMap(([from, to]) => entries.filter(({ score }) => score >= from && score < to))
        .map((entry) => ({ ...entry, point: pointOf(entry.score, dialect) }))
        .filter(({ point }) => shape.contains(point))
        .slice(0, flags.has('any') ? count : undefined)
        .map((entry) => ({ ...entry, meters: distance(shape.center, entry.point) }))
        .sort((a, b) => order * (a.meters - b.meters));
      const replies = found.slice(0, count).map(({ member, score, point, meters }) => {
        const parts = [bulk(member)];
        if (flags.has('withdist')) parts.push(length(meters / unit, dialect));
        if (flags.has('withhash')) parts.push(integer(Math.trunc(score)));
        if (flags.has('withcoord')) parts.push(position(point, question));
        return parts.length > 1 ? array(parts) : parts[0];
      });
      return array(replies);
    }),
    checkValueFirst({ items }, { frame, server: { dialect } }) {
      const locate = locatorOf(items, dialect);
      if (opening.length === 0 && frame.option(2) === 'frommember') centerAt(frame.word(3), locate, dialect);
      if (opening[0] !== 'frommember') return;
      centerAt(frame.word(2), locate, dialect);
      radiusAt(frame, 3);
      unitAt(frame, 4);
    },
    fromLua(reply, question) {
      const retype = (part: Buffer): Buffer =>
        part[0] === Marker.array ? retypePosition(part, question) : part;
      return array(
        elementsOf(reply).map((one) => (one[0] === Marker.array ? array(elementsOf(one).map(retype)) : one)),
      );
    },
  };
}

/** A command that says one thing of each member that it names. */
function describing(describe: (point: Point | undefined, question: Question) => Buffer): ValueReader {
  const answer = (items: Items, question: Question): Buffer =>
    array(
      wordsFrom(question.frame, 2)
        .map(locatorOf(items, question.server.dialect))
        .map((point) => describe(point, question)),
    );
  return { ...onOne('zset', answer), hasOnlyNames: true };
}

export const geoReaders: Record<string, ValueReader> = {
  geopos: {
    ...describing((point, question) => (point ? position(point, question) : nil(question.protocol, '*'))),
    fromLua: (reply, question) => array(elementsOf(reply).map((one) => retypePosition(one, question))),
  },
  geohash: describing((point, { protocol }) => (point ? geohashOf(point) : nil(protocol))),
  geodist: onOne('zset', (items, { frame, protocol, server }) => {
    const [from, to] = [frame.word(2), frame.word(3)].map(locatorOf(items, server.dialect));
    const unit = frame.count > 4 ? unitAt(frame, 4) : 1;
    return from && to ? length(distance(from, to) / unit, server.dialect) : nil(protocol);
  }),
  geosearch: searching(),
  georadius_ro: searching('fromlonlat', 'byradius'),
  georadiusbymember_ro: searching('frommember', 'byradius'),
};
