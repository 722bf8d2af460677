// The thread that sends an open-loop load. It sleeps with Atomics.wait, since Node's timers count whole milliseconds
// and would send commands in clumps, and a busy loop would take the core that it shares with Redis.
import { writeSync } from 'node:fs';
import { parentPort, workerData } from 'node:worker_threads';

const { frames, offsets, dueMs, descriptors } = workerData;
const neverSignalled = new Int32Array(new SharedArrayBuffer(4));

parentPort.once('message', (startMs) => {
  for (let index = 0; index < dueMs.length; index++) {
    const earlyMs = startMs + dueMs[index] - Number(process.hrtime.bigint()) / 1e6;
    if (earlyMs > 0) Atomics.wait(neverSignalled, 0, 0, earlyMs);
    const length = offsets[index + 1] - offsets[index];
    if (writeSync(descriptors[index], frames, offsets[index], length) < length)
      throw new Error('The server has stopped reading its commands');
  }
});
parentPort.postMessage('ready');
