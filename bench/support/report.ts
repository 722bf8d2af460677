import { readFileSync, writeFileSync } from 'node:fs';
import { Failure } from '../../src/common/failure.js';
import { describeMachine } from './machine.js';
import type { Settings } from './section.js';

export const DOCS = new URL('../../docs/', import.meta.url);
const PAGE = new URL('benchmarks.md', DOCS);

/** Three significant digits, or the whole number where that has more. */
export function figure(value: number): string {
  const digits = value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString('en-US', digits);
}

export function times(ratio: number): string {
  return `${ratio.toFixed(2)}x`;
}

export function megabytes(bytes: number): string {
  return `${figure(bytes / 1e6)} MB`;
}

/** A figure, with its target beside it only if it is missed. */
export function against(shown: string, met: boolean, target: string): string {
  return met ? shown : `**${shown}, missed ${target}**`;
}

const MARKED = /\*\*([^*|]+?), missed [^*|]+\*\*/g;

/** A target that is a figure already reached may be missed by this share. */
export const TOLERATED_LOSS = 0.05;

export function atLeast(ratio: number, target?: number): string {
  return against(times(ratio), target === undefined || ratio >= target, `${figure(target ?? 0)}x`);
}

export function atMost(ratio: number, target?: number): string {
  return against(times(ratio), target === undefined || ratio <= target, `${figure(target ?? 0)}x`);
}

const MAX_FORECAST_ERROR = 0.15;

export function forecastCell(forecast: number, actual: number): string {
  return against(figure(forecast), Math.abs(forecast / actual - 1) <= MAX_FORECAST_ERROR, 'within 15%');
}

export function percent(share: number): string {
  return `${(share * 100).toFixed(1)}%`;
}

export function geometricMean(values: number[]): number {
  return Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);
}

/** Goes to standard error, so that standard output is the Markdown alone. */
export function progress(text: string): void {
  console.error(`[${process.uptime().toFixed(0).padStart(4)} s] ${text}`);
}

/** A table's row: cells by column heading. */
export type Row = Record<string, string>;

/** Prints a section's Markdown. With `--write` it goes in the section's block of the docs page, less the targets. */
export class Report {
  private readonly parts: string[] = [];
  private readonly block: string;
  private readonly write: boolean;

  constructor(section: string, { scale, write = false }: Settings) {
    this.block = scale === 1 ? section : `${section} at scale ${scale}`;
    this.write = write;
    if (write) this.splitPage();
    console.log(`## ${this.block}\n`);
    const flags = process.argv.slice(2).join(' ');
    this.text(`\`npm run bench${flags && ` -- ${flags}`}\` on ${describeMachine()}.`);
  }

  text(paragraph: string): void {
    this.parts.push(paragraph.replace(MARKED, '$1'));
    console.log(`${paragraph}\n`);
  }

  table(title: string, rows: Row[]): void {
    if (rows.length === 0) return;
    const columns = [...new Set(rows.flatMap(Object.keys))];
    const body = rows.map((row) => columns.map((column) => row[column] ?? ''));
    const lines = [columns, columns.map(() => '---'), ...body].map((cells) => `| ${cells.join(' | ')} |`);
    this.text(`### ${title}\n\n${lines.join('\n')}`);
  }

  finish(): void {
    if (!this.write) return;
    const [before, after] = this.splitPage();
    writeFileSync(PAGE, [before, ...this.parts, after].join('\n\n'));
  }

  private splitPage(): [before: string, after: string] {
    const page = readFileSync(PAGE, 'utf8');
    const [opening, closing] = [`<!-- begin ${this.block} -->`, `<!-- end ${this.block} -->`];
    const [start, end] = [page.indexOf(opening), page.indexOf(closing)];
    if (start < 0 || end < start) throw new Failure(`docs/benchmarks.md has no ${opening} ... ${closing}`);
    return [page.slice(0, start + opening.length), page.slice(end)];
  }
}
