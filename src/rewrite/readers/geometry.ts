// Geohashes and distances. The arithmetic is in the same order as Redis's, so that the last digits agree.
import type { Dialect } from '../../engine/server-settings.js';

/** A longitude and a latitude, in degrees. */
export type Point = readonly [x: number, y: number];
/** A rectangle of the grid that has 2 ** step of them along each axis. */
export type Cell = readonly [column: number, row: number, step: number];

/** An area to search. */
export interface Shape {
  center: Point;
  /** The south-west and north-east corners of a box around it. */
  corners: readonly [Point, Point];
  /** How far from the center it reaches, in meters. */
  reach: number;
  contains(point: Point): boolean;
}

export const MAX_STEP = 26;
const EARTH_RADIUS = 6372797.560856;
const HALF_EQUATOR = 20037726.37;
/** The largest longitude and latitude of the grid that scores are on. */
const EXTENT: Point = [180, 85.05112878];
const DEGREE = Math.PI / 180;

export function cellAt(point: Point, step: number, extent: Point = EXTENT): Cell {
  const [column, row] = extent.map((most, axis) =>
    Math.floor(((point[axis] + most) / (2 * most)) * 2 ** step),
  );
  return [column, row, step];
}

/** Interleaves the bits of a cell's column and row. */
export function hashOf([column, row]: Cell): number {
  let hash = 0;
  for (let bit = MAX_STEP; bit >= 0; bit--) hash = 4 * hash + 2 * ((column >> bit) & 1) + ((row >> bit) & 1);
  return hash;
}

/** A fused multiplication and addition is rounded only once, and so can give other last digits. */
function cornersOf(cell: Cell, isFused = false): [Point, Point] {
  const edge = (axis: number, side: number): number => {
    const [share, span] = [(cell[axis] + side) / 2 ** cell[2], 2 * EXTENT[axis]];
    return isFused ? (share - 0.5) * span : share * span - EXTENT[axis];
  };
  return [
    [edge(0, 0), edge(1, 0)],
    [edge(0, 1), edge(1, 1)],
  ];
}

/** C's cast of a double to 64 unsigned bits, which each processor does in its own way for one that is out of range. */
function castOf(score: number, isArm: boolean): bigint {
  if (score >= 2 ** 64) return isArm ? -1n : 0n;
  return BigInt(Math.trunc(Math.max(score, isArm ? 0 : -(2 ** 63))));
}

/** The middle of the cell that a score stands for. From 7.2 on, Redis lets compilers for ARM fuse operations. */
export function pointOf(score: number, { isArm, version }: Dialect): Point {
  const bits = BigInt.asUintN(64, castOf(score, isArm)).toString(2).padStart(64, '0');
  const [column, row] = ['$1', '$2'].map((half) => Number.parseInt(bits.replace(/(.)(.)/g, half), 2));
  const [low, high] = cornersOf([column, row, MAX_STEP], isArm && version >= 702);
  const [x, y] = EXTENT.map((most, axis) => Math.min((low[axis] + high[axis]) / 2, most));
  return [x, y];
}

/** The haversine distance in meters. */
export function distance([x1, y1]: Point, [x2, y2]: Point): number {
  const v = Math.sin((x2 * DEGREE - x1 * DEGREE) / 2);
  if (v === 0) return EARTH_RADIUS * Math.abs(y2 * DEGREE - y1 * DEGREE);
  const u = Math.sin((y2 * DEGREE - y1 * DEGREE) / 2);
  return (
    2 * EARTH_RADIUS * Math.asin(Math.sqrt(u * u + Math.cos(y1 * DEGREE) * Math.cos(y2 * DEGREE) * v * v))
  );
}

function cornersAround([x, y]: Point, halfWidth: number, halfHeight: number): [Point, Point] {
  const up = halfHeight / EARTH_RADIUS / DEGREE;
  const across = halfWidth / EARTH_RADIUS / Math.cos((y < 0 ? y - up : y + up) * DEGREE) / DEGREE;
  return [
    [x - across, y - up],
    [x + across, y + up],
  ];
}

export function circle(center: Point, radius: number): Shape {
  const corners = cornersAround(center, radius, radius);
  return { center, corners, reach: radius, contains: (point) => distance(center, point) <= radius };
}

export function box(center: Point, width: number, height: number): Shape {
  return {
    center,
    corners: cornersAround(center, width / 2, height / 2),
    reach: Math.hypot(width / 2, height / 2),
    contains: (point) =>
      distance([center[0], point[1]], center) <= height / 2 &&
      distance(point, [center[0], point[1]]) <= width / 2,
  };
}

/** Valkey's BYPOLYGON. Distances are from the mean of the vertices on the sphere. */
export function polygon(vertices: Point[]): Shape {
  const mean = (part: (x: number, y: number) => number): number =>
    vertices.reduce((sum, [x, y]) => sum + part(x * DEGREE, y * DEGREE), 0) / vertices.length;
  const a = mean((x, y) => Math.cos(y) * Math.cos(x));
  const b = mean((x, y) => Math.cos(y) * Math.sin(x));
  const c = mean((_, y) => Math.sin(y));
  const center: Point = [Math.atan2(b, a) / DEGREE, Math.atan2(c, Math.sqrt(a * a + b * b)) / DEGREE];
  const [[west, south], [east, north]] = [Math.min, Math.max].map((pick) =>
    [0, 1].map((axis) => pick(...vertices.map((vertex) => vertex[axis]))),
  );
  const crossings = ([x, y]: Point): number =>
    vertices.filter(([x1, y1], index) => {
      const [x2, y2] = vertices.at(index - 1) as Point;
      return y1 > y !== y2 > y && x < ((x2 - x1) * (y - y1)) / (y2 - y1) + x1;
    }).length;
  return {
    center,
    corners: [
      [west, south],
      [east, north],
    ],
    reach: Math.max(...[west, east].flatMap((x) => [south, north].map((y) => distance(center, [x, y])))),
    contains: (point) => crossings(point) % 2 === 1,
  };
}

/** The center's cell and its neighbours, as steps east and north, in the order in which Redis searches them. */
const NEIGHBOURS = [0, 0, 0, 1, 0, -1, 1, 0, -1, 0, 1, 1, -1, 1, 1, -1, -1, -1];

function moved([column, row, step]: Cell, east: number, north: number): Cell {
  return [(column + east) & (2 ** step - 1), (row + north) & (2 ** step - 1), step];
}

function stepFor({ center, corners: [least, most], reach }: Shape): number {
  let step = reach === 0 ? Infinity : -1;
  for (let size = reach; size > 0 && size < HALF_EQUATOR; size *= 2) step++;
  // Cells are narrower near the poles.
  for (const latitude of [66, 80]) if (Math.abs(center[1]) > latitude) step--;
  step = Math.min(Math.max(step, 1), MAX_STEP);
  const cell = cellAt(center, step);
  const [[low], [, high]] = [cornersOf(moved(cell, -1, -1)), cornersOf(moved(cell, 1, 1))];
  const fallsShort = [0, 1].some((axis) => low[axis] > least[axis] || high[axis] < most[axis]);
  return fallsShort && step > 1 ? step - 1 : step;
}

/** The ranges of scores that Redis looks through for a shape, in its order, which is that of an unsorted reply. */
export function rangesFor(shape: Shape): [from: number, to: number][] {
  const step = stepFor(shape);
  const cell = cellAt(shape.center, step);
  const [[low, high], [least, most]] = [cornersOf(cell), shape.corners];
  const isNeedless = (way: number, axis: number): boolean =>
    step > 1 && (way < 0 ? low[axis] < least[axis] : way > 0 && high[axis] > most[axis]);
  const hashes: number[] = [];
  for (let at = 0; at < NEIGHBOURS.length; at += 2) {
    const [east, north] = NEIGHBOURS.slice(at, at + 2);
    if (isNeedless(east, 0) || isNeedless(north, 1)) continue;
    const hash = hashOf(at === 0 ? cell : moved(cell, east, north));
    // On a coarse grid, two neighbours can be the same cell.
    if (hashes.length < 2 || hash !== hashes.at(-1)) hashes.push(hash);
  }
  const size = 4 ** (MAX_STEP - step);
  return hashes.map((hash) => [hash * size, (hash + 1) * size]);
}
