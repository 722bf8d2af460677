import { showCommand } from '../support/differential/journal.js';
import { type Command, connect, plain, type Reply, type Value, type WireClient } from '../support/wire.js';
import { Finding } from './finding.js';
import { keysIn } from './keys.js';

/** A connection that keeps pushed messages apart from replies. */
export class Connection {
  private messages: Value[][] = [];
  private isSubscribed = false;

  private constructor(private readonly wire: WireClient) {}

  static async open(port: number, protocol: 2 | 3 = 2): Promise<Connection> {
    return new Connection(await connect(port, protocol));
  }

  async ask(commands: Command[]): Promise<Reply[]> {
    this.wire.write(...commands);
    const replies: Reply[] = [];
    while (replies.length < commands.length) {
      const reply = await this.wire.read().catch((error) => {
        throw new Finding(
          'connection closed',
          `${error}, with ${showCommand(commands[replies.length], [])} unanswered`,
          keysIn(commands),
        );
      });
      const isMessage =
        this.isSubscribed && Array.isArray(reply.value) && /message$/.test(`${reply.value[0].value}`);
      if (reply.type === '>' || isMessage) this.messages.push(plain(reply) as Value[]);
      else replies.push(reply);
    }
    return replies;
  }

  async call(...command: Command): Promise<Value> {
    return plain((await this.ask([command]))[0]);
  }

  async subscribe(...command: Command): Promise<void> {
    const reply = await this.wire.send(...command);
    if (!Array.isArray(reply.value)) throw new Error(`${command.join(' ')}: ${reply.value}`);
    this.isSubscribed = true;
  }

  /** The messages that have come since the last call. */
  async drain(): Promise<Value[][]> {
    // Broadcasts follow the replies of their turn, so they may come behind the first PING.
    await this.call('PING');
    await this.call('PING');
    return this.messages.splice(0);
  }

  close(): void {
    this.wire.close();
  }
}

/** Something on the proxy's side, and its like on the oracle's. */
export interface Both<T> {
  subject: T;
  oracle: T;
}

export async function onBoth<T, R>(both: Both<T>, act: (one: T) => Promise<R>): Promise<Both<R>> {
  // Each side is left to finish, so that a failure leaves nothing starting behind its back.
  const [subject, oracle] = [act(both.subject), act(both.oracle)];
  await Promise.allSettled([subject, oracle]);
  return { subject: await subject, oracle: await oracle };
}
