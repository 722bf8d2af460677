import type { Command } from '../support/wire.js';
import type { Operation, State } from './history.js';

/** Commands whose last reply is the operation's. */
export interface Request extends Operation {
  commands: Command[];
}

type Model = Operation['apply'];

export function request(apply: Model, ...commands: Command[]): Request {
  return { name: commands.map((command) => command.join(' ')).join('; '), commands, apply };
}

export function transaction(apply: Model, commands: Command[]): Request {
  return request(apply, ['MULTI'], ...commands, ['EXEC']);
}

export const previous = (state: State) => state;
export const present = (state: State) => Number(state !== null);
export const absent = (state: State) => Number(state === null);
export const ok = () => 'OK';

export function reads(reply: (state: State) => unknown): Model {
  return (state) => ({ state, reply: reply(state) });
}

/** `reply` is given the state before the write. */
export function writes(value: State, reply: (state: State) => unknown): Model {
  return (state) => ({ state: value, reply: reply(state) });
}

/** `reply` is given the sum. */
export function adds(amount: number, reply: (sum: number) => unknown = (sum) => sum): Model {
  return (state) => {
    const sum = Number(state) + amount;
    return { state: String(sum), reply: reply(sum) };
  };
}

export function appends(suffix: string): Model {
  return (state) => {
    const joined = (state ?? '') + suffix;
    return { state: joined, reply: joined.length };
  };
}
