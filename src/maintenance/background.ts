import type { Logger } from 'pino';
import type { Member } from '../engine/member.js';

export class Background {
  constructor(
    readonly member: Member,
    readonly log: Logger,
    readonly compacts: () => boolean,
  ) {}

  start(): void {}

  async stop(): Promise<void> {}
}
