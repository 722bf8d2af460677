import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { fail } from './setup.mjs';

// The shell becomes the server, and leaves behind a watcher that stops it when standard input closes.
// That happens however this process ends, SIGKILL included.
const UNTIL_INPUT_CLOSES = 'exec 3<&0; (cat <&3; kill $$) >/dev/null 2>&1 & exec "$@"';

/** Starts a Redis on loopback that keeps its data in `dir`. Returns the function that stops it. */
export async function startPrivateRedis(server, port, dir) {
  mkdirSync(dir, { recursive: true, mode: 0o700 });
  const args = ['--port', port, '--bind', '127.0.0.1', '--dir', dir, '--appendonly', 'yes'];
  // Detached, so that Ctrl-C reaches only the proxy, which needs Redis while it drains.
  const redis = spawn('sh', ['-c', UNTIL_INPUT_CLOSES, 'sh', server, ...args], {
    detached: true,
    stdio: ['pipe', 'pipe', 'inherit'],
  });

  let lastLines = [];
  const ended = () => fail(`The private Redis has ended:\n${lastLines.join('\n')}`);
  redis.once('close', ended);
  await new Promise((resolve) => {
    createInterface(redis.stdout).on('line', (line) => {
      lastLines = [...lastLines.slice(-2), line];
      if (/ready to accept connections/i.test(line)) resolve();
    });
  });

  return async () => {
    redis.off('close', ended).stdin.end();
    await once(redis, 'close');
  };
}
