import { describe, expect, test } from 'vitest';
import { Random } from '../support/differential/random.js';
import { times } from './helpers.js';
import { type Call, History, type Operation, type Outcome, type State, Violation } from './history.js';
import { adds, ok, previous, reads, request, writes } from './operations.js';

const get = request(reads(previous), ['GET']);
const set = (value: string) => request(writes(value, ok), ['SET', value]);
const add = (amount: number) => request(adds(amount), ['INCRBY', amount]);
const getPair = request(
  reads((state) => [state, state]),
  ['MGET'],
);

const replied = (reply: unknown): Outcome => ({ kind: 'replied', reply });
const OK = replied('OK');
const UNKNOWN: Outcome = { kind: 'unknown' };
const REFUSED: Outcome = { kind: 'refused' };

/** Calls that follow one another, on a new history unless one is given. */
function inTurn(calls: [Operation, Outcome][], history = new History('key')): History {
  for (const [operation, outcome] of calls) history.finish(history.start(operation), outcome);
  return history;
}

// biome-ignore format: one history a line
const WRONG: Record<string, [Operation, Outcome][]> = {
  'a lost write': [[set('a'), OK], [get, replied(null)]],
  'a lost increment': [[add(5), replied(5)], [add(1), replied(1)]],
  'a doubled increment': [[add(5), replied(5)], [get, replied('10')]],
  'a doubled increment of unknown outcome': [[add(5), UNKNOWN], [get, replied('10')]],
  'a stale read': [[set('a'), OK], [set('b'), OK], [get, replied('a')]],
  'a write sent again after a later one': [[set('a'), UNKNOWN], [get, replied('a')], [set('b'), OK], [get, replied('a')]],
  'a write that shows and then vanishes': [[set('a'), UNKNOWN], [get, replied('a')], [get, replied(null)]],
  'a refused write that took effect': [[set('a'), REFUSED], [get, replied('a')]],
  'half of a transaction': [[set('a'), UNKNOWN], [getPair, replied(['a', null])]],
};

test.each(Object.entries(WRONG))('the last reply exposes %s', (_name, calls) => {
  const history = inTurn(calls.slice(0, -1));
  expect(() => inTurn(calls.slice(-1), history)).toThrow(Violation);
});

test('a call of unknown outcome may run late, but not once it is retired', () => {
  const readAfter = (retire: boolean) => () => {
    const history = new History('key');
    const call = history.start(set('a'));
    history.finish(call, UNKNOWN);
    if (retire) history.retire(call);
    inTurn([[get, replied(null)]], history);
    inTurn([[get, replied('a')]], history);
  };
  expect(readAfter(false)).not.toThrow();
  expect(readAfter(true)).toThrow(Violation);
});

test('a read cannot see a write that began after it ended', () => {
  const history = new History('key');
  const slow = history.start(get);
  inTurn([[get, replied('a')]], history);
  inTurn([[set('a'), OK]], history);
  expect(() => history.finish(slow, replied(null))).toThrow(/no order of the calls explains #1/);
});

describe('on a simulated server with five clients', () => {
  type Bug = 'loses' | 'doubles' | 'goes back';

  /** Returns the most that the checker held at once. */
  function simulate(steps: number, bug?: Bug): number {
    const random = new Random(1);
    const history = new History('key');
    const clients = times(5, (): { call?: Call; outcome?: Outcome } => ({}));
    const inDoubt: Call[] = [];
    let state: State = null;
    let older: State = null;
    let mostRetained = 0;

    function run(operation: Operation): Outcome {
      const striking = random.chance(0.01) ? bug : undefined;
      if (striking === 'goes back' && operation === get) return replied(older);
      const result = operation.apply(state);
      if (result.state !== state) older = state;
      if (striking !== 'loses') state = result.state;
      if (striking === 'doubles') state = operation.apply(state).state;
      return random.chance(0.05) ? UNKNOWN : replied(result.reply);
    }

    for (let step = 1; step <= steps; step++) {
      const client = random.pick(clients);
      if (!client.call) {
        client.call = history.start(random.pick([get, get, set(`${step}`), add(step)]));
      } else if (!client.outcome) {
        client.outcome = random.chance(0.05) ? random.pick([UNKNOWN, REFUSED]) : run(client.call.operation);
      } else {
        history.finish(client.call, client.outcome);
        if (client.outcome === UNKNOWN) inDoubt.push(client.call);
        if (inDoubt.length > 2) history.retire(inDoubt.shift() as Call);
        client.call = client.outcome = undefined;
      }
      mostRetained = Math.max(mostRetained, history.retained);
    }
    return mostRetained;
  }

  test('a right history of 10,000 calls passes in bounded memory', () => {
    expect(simulate(30_000)).toBeLessThan(300);
  });

  test.each(['loses', 'doubles', 'goes back'] as const)('a server that %s now and then is caught', (bug) => {
    expect(() => simulate(30_000, bug)).toThrow(Violation);
  });
});
