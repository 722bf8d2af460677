import { once } from 'node:events';
import { lstatSync, unlinkSync } from 'node:fs';
import net from 'node:net';

/** Removes the socket file that a killed proxy left. One that still answers is another's. */
export async function removeStaleSocket(path: string): Promise<void> {
  if (!lstatSync(path, { throwIfNoEntry: false })?.isSocket()) return;
  const probe = net.connect(path);
  await once(probe, 'connect').catch(() => unlinkSync(path));
  probe.destroy();
}
