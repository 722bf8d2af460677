import type { Command, Reply } from '../wire.js';
import { canonical, type Exchange, items, nameOf } from './replies.js';

const REMEMBERED = 20_000;
const SHOWN = 15;
const AFFECTS_EVERY_KEY = ['FLUSHDB', 'FLUSHALL', 'SWAPDB'];

function shorten(text: string, most: number): string {
  const visible = (part: string) =>
    part.replace(/[\x7f-\xff]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16)}`);
  return text.length > most ? `${visible(text.slice(0, most))}... (${text.length} long)` : visible(text);
}

/** A long command is cut down to its start and to the arguments in `focus`, each with the one after it. */
export function showCommand(command: Command, focus: string[]): string {
  const words = command.map(String);
  const kept = (at: number) => at < 12 || focus.includes(words[at]) || focus.includes(words[at - 1]);
  return words
    .flatMap((word, at) => (kept(at) ? shorten(JSON.stringify(word), 100) : kept(at - 1) ? '...' : []))
    .join(' ');
}

/** Where two long replies part. */
export function differences(actual: string[], expected: string[]): string {
  const only = (these: string[], those: Set<string>) => these.filter((entry) => !those.has(entry)).join(', ');
  return [
    `unexpected: ${shorten(only(actual, new Set(expected)), 600)}`,
    `missing:    ${shorten(only(expected, new Set(actual)), 600)}`,
  ].join('\n');
}

function detail(actual: Reply, expected: Reply): string {
  if (actual.type !== expected.type) return 'the types differ';
  if (Array.isArray(expected.value))
    return differences(items(actual).map(canonical), items(expected).map(canonical));
  const [ours, theirs] = [String(actual.value), String(expected.value)];
  let at = 0;
  while (at < ours.length && ours[at] === theirs[at]) at++;
  return `the values part at byte ${at}`;
}

export function describeMismatch({ actual, expected }: Exchange): string {
  return [
    `proxy: ${shorten(canonical(actual), 600)}`,
    `Redis: ${shorten(canonical(expected), 600)}`,
    detail(actual, expected),
  ].join('\n');
}

/** Remembers recent commands, to explain a difference. */
export class Journal {
  private entries: { via: string; command: Command; actual: Reply }[] = [];

  constructor(private readonly title = '') {}

  record(via: string, { command, actual }: Exchange): void {
    if (this.entries.push({ via, command, actual }) > 2 * REMEMBERED)
      this.entries = this.entries.slice(REMEMBERED);
  }

  mismatch(via: string, exchange: Exchange): Error {
    return this.failure(via, exchange.command, describeMismatch(exchange));
  }

  failure(via: string, command: Command, problem: string): Error {
    const focus = command.slice(1, 12).map(String);
    const keys = focus.filter((word) => /^\w+:/.test(word));
    const history = this.entries
      .filter(
        (entry) =>
          AFFECTS_EVERY_KEY.includes(nameOf(entry.command)) ||
          keys.some((key) => entry.command.includes(key)),
      )
      .slice(-SHOWN)
      .map(
        (entry) =>
          `  ${entry.via}: ${showCommand(entry.command, focus)} -> ${shorten(canonical(entry.actual), 100)}`,
      );
    const heading = `${this.title}${via}: ${showCommand(command, [])}`;
    return new Error([heading, problem, 'earlier, oldest first:', ...history].join('\n'));
  }
}
