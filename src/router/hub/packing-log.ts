import type { Logger } from 'pino';
import { textOfBytes } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import { spelledOut } from '../../common/namespace.js';
import { plainReasons, type View } from '../../engine/heartbeat.js';

/** Logs each change in what is packed, and why packing has stopped. */
export class PackingLog {
  private plainBecause: string | undefined;
  private packing = '';
  private unansweredRolls = 0;

  constructor(private readonly log: Logger) {}

  report({ plainBecause, packing, callsRoll, waitsFor, fenced }: View, served: Glob[]): void {
    if (!callsRoll) this.unansweredRolls = 0;
    // A proxy that misses one roll call may just be reconnecting, so only the second is reported.
    if (waitsFor && ++this.unansweredRolls === 2)
      this.log.warn({ waitsFor }, 'packing waits for a silent proxy');
    if (fenced?.length) this.log.warn({ members: fenced }, 'closed the connections of a silent proxy');
    if (plainBecause !== this.plainBecause && served.length > 0) {
      if (plainBecause) this.log.info(`writes unpack their keys: ${plainReasons[plainBecause]}`);
      this.plainBecause = plainBecause;
    }
    if (String(packing) !== this.packing)
      this.log.info({ namespaces: packing.map(spelledOut).map(textOfBytes) }, 'packing');
    this.packing = String(packing);
  }
}
