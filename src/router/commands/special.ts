import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';

/** A promise if the client's next command has to wait. */
export type Wait = Promise<void> | undefined;

/** What is sent in place of one command, and how its replies become one. */
export interface Step {
  commands: Buffer[];
  merge(replies: Buffer[]): Buffer;
}

/** What is done with a command that cannot simply be passed on or rewritten. */
export interface Handling<Client> {
  /** What the proxy does with it, for docs/commands.md. */
  note: string;
  /** The reason to refuse it, if there is one. */
  refusal?(client: Client, frame: Frame): string | undefined;
  /** It needs a connection of the client's own. */
  own?: true;
  /** Takes the command over. The frame is valid only until the first await. */
  run?(client: Client, frame: Frame, command: Command<Handling<Client>>): Wait;
  /** What a transaction does with a command that has `run`: by default it is refused there. */
  inTransaction?: 'runs' | 'queued';
  /** Other commands to send. */
  step?(client: Client, frame: Frame, node: Node): Step | Promise<Step>;
  /** On a Cluster it goes to every primary, and this merges their replies. */
  everywhere?(replies: Buffer[]): Buffer;
  /** Runs before the client gets the reply. */
  after?(client: Client): Promise<unknown>;
}
