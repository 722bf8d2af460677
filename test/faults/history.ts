import { isDeepStrictEqual } from 'node:util';

/** What one key, field or member holds. Null is absent. */
export type State = string | null;

/** A command as a single Redis would run it. */
export interface Operation {
  name: string;
  apply(state: State): { state: State; reply: unknown };
}

export type Outcome =
  | { kind: 'replied'; reply: unknown }
  /** An error: the command must have had no effect. */
  | { kind: 'refused' }
  /** A closed connection: the command runs at most once, possibly later. */
  | { kind: 'unknown' };

export interface Call {
  readonly id: number;
  readonly operation: Operation;
  outcome?: Outcome;
}

type Event = { type: 'start' | 'end'; call: Call };

/** One way to explain the history so far: the state, and which open calls have already run. */
type Explanation = { state: State; ran: number[] };

const EVENTS_IN_REPORT = 24;

export class Violation extends Error {}

/**
 * Checks one register for linearizability as its history happens. It keeps every explanation of the
 * past and forgets the past itself, so its memory follows the number of open calls.
 */
export class History {
  private explanations: Explanation[] = [{ state: null, ran: [] }];
  private readonly open = new Set<Call>();
  /** Events wait here until the outcome of the oldest is known, which rules most orders out early. */
  private readonly waiting: Event[] = [];
  private readonly recent: Event[] = [];
  private nextId = 0;

  constructor(private readonly name: string) {}

  get retained(): number {
    return this.explanations.length + this.open.size + this.waiting.length + this.recent.length;
  }

  start(operation: Operation): Call {
    const call = { id: this.nextId++, operation };
    this.waiting.push({ type: 'start', call });
    return call;
  }

  /** A call whose outcome is unknown stays open until `retire`. */
  finish(call: Call, outcome: Outcome): void {
    call.outcome = outcome;
    if (outcome.kind !== 'unknown') this.waiting.push({ type: 'end', call });
    this.advance();
  }

  /** Declares that a call with an unknown outcome has run by now, or never will. */
  retire(call: Call): void {
    this.waiting.push({ type: 'end', call });
    this.advance();
  }

  private advance(): void {
    while (this.waiting[0]?.call.outcome) {
      const event = this.waiting.shift() as Event;
      this.recent.push(event);
      if (this.recent.length > EVENTS_IN_REPORT) this.recent.shift();
      if (event.call.outcome?.kind === 'refused') continue;
      if (event.type === 'start') this.open.add(event.call);
      else this.close(event.call);
    }
  }

  private close(call: Call): void {
    const optional = call.outcome?.kind === 'unknown';
    const survivors = new Map<string, Explanation>();
    const reached = new Map(this.explanations.map((each) => [identify(each), each]));
    // Iteration takes in the entries added on the way, so this is a breadth-first search.
    for (const explanation of reached.values()) {
      const hasRun = explanation.ran.includes(call.id);
      if (hasRun || optional) {
        const survivor = { state: explanation.state, ran: explanation.ran.filter((id) => id !== call.id) };
        survivors.set(identify(survivor), survivor);
      }
      if (hasRun) continue;
      for (const next of this.successors(explanation)) reached.set(identify(next), next);
    }
    if (survivors.size === 0) throw new Violation(this.report(call));
    this.open.delete(call);
    this.explanations = [...survivors.values()];
  }

  private *successors({ state, ran }: Explanation): Generator<Explanation> {
    for (const { id, operation, outcome } of this.open) {
      if (ran.includes(id)) continue;
      const result = operation.apply(state);
      // An unknown call that changes nothing explains nothing, and would double the search.
      const fits =
        outcome?.kind === 'replied' ? isDeepStrictEqual(result.reply, outcome.reply) : result.state !== state;
      if (fits) yield { state: result.state, ran: [...ran, id].sort((a, b) => a - b) };
    }
  }

  private report(call: Call): string {
    const states = [...new Set(this.explanations.map(({ state }) => state))];
    return [
      `${this.name}: no order of the calls explains #${call.id}; it could hold ${JSON.stringify(states)}`,
      ...this.recent.map(describe),
    ].join('\n  ');
  }
}

function identify({ state, ran }: Explanation): string {
  return JSON.stringify([state, ran]);
}

function describe({ type, call }: Event): string {
  return `${type} #${call.id} ${type === 'start' ? call.operation.name : JSON.stringify(call.outcome)}`;
}
