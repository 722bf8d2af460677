import type { KnownCommands } from '../engine/bundle.js';
import type { Command } from './command.js';

/** These change what the keys of a script's later calls stand for, or are effects that it must not repeat. */
const FOLLOWED = /^(select|flushdb|flushall|s?publish)$/;
/** These may write a key of another database. */
const ACROSS_DATABASES = /^(move|copy)$/;

/** What a script's prelude has to know of the server's commands. The shortest, which are the commonest, come first. */
export function knownCommands(all: Command[]): KnownCommands {
  const commands = all
    .filter(
      ({ name, calledAs, flags }) => name === calledAs && /^[\w.-]+$/.test(name) && !flags.has('noscript'),
    )
    .sort((a, b) => a.name.length - b.name.length || (a.name < b.name ? -1 : 1));
  const listed = (holds: (command: Command) => boolean, suffix = (_: Command): string => ''): string =>
    ` ${commands.flatMap((command) => (holds(command) ? `${command.name.toUpperCase()}${suffix(command)} ` : [])).join('')}`;
  const reachesFar = ({ name, rewrite }: Command): boolean =>
    rewrite?.reachesAll ?? ACROSS_DATABASES.test(name);
  const isNear = (command: Command): boolean => !reachesFar(command) && !FOLLOWED.test(command.name);
  const leaving = (type: string): [string, string] => [
    type,
    listed(({ unpacksTypes }) => !unpacksTypes.includes(type)),
  ];
  return {
    oneKey: listed((command) => command.hasOneKey && isNear(command)),
    twoWords: listed((command) => (command.accepts(1) || command.accepts(2)) && isNear(command)),
    farReaching: listed(reachesFar),
    writes: listed((command) =>
      [command, ...(command.subcommands?.values() ?? [])].some(({ flags }) => flags.has('write')),
    ),
    grows: listed(({ flags }) => flags.has('denyoom')),
    arities: listed(
      () => true,
      ({ arity }) => String(arity),
    ),
    leavesHeads: Object.fromEntries(['hash', 'set', 'string'].map(leaving)),
  };
}
