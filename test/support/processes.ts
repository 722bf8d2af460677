import { spawn } from 'node:child_process';
import { once } from 'node:events';

const START_TIMEOUT_MS = 60_000;
const STOP_TIMEOUT_MS = 15_000;

export interface Outcome {
  /** Null if a signal ended the process. */
  code: number | null;
  stdout: string;
  stderr: string;
}

export interface LaunchOptions {
  env?: Record<string, string>;
  cwd?: string;
  /** Written to standard input, which is then closed. */
  input?: string | Buffer;
}

export interface Process {
  pid: number;
  exited: Promise<Outcome>;
  /** Standard output and standard error so far. */
  logs(): string;
  signal(name: NodeJS.Signals): void;
  /** SIGTERM, then wait for the exit. */
  stop(): Promise<Outcome>;
  /** SIGKILL, then wait for the exit. */
  kill(): Promise<Outcome>;
}

/** Starts a process that cannot outlive this one. */
export async function launch(command: string, args: string[], options: LaunchOptions = {}): Promise<Process> {
  // Node parses these authorities at each start, which takes longer than the rest of it. Only npm needs them.
  const unneeded = command === process.execPath ? { NODE_EXTRA_CA_CERTS: undefined } : {};
  // Tests and benchmarks look at Redis directly while a proxy packs. An empty value gives the default back.
  const known = { SHARDLET_KNOWN_CLIENTS: '*' };
  const env = { ...process.env, ...unneeded, ...known, ...options.env };
  const child = spawn(command, args, { cwd: options.cwd, env });
  await once(child, 'spawn');
  const pid = child.pid as number;

  // The guard's input closes however this process ends, SIGKILL included.
  const guard = spawn('sh', ['-c', 'read _; kill -9 "$0"', String(pid)], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  child.once('exit', () => guard.kill('SIGKILL'));

  const output = { stdout: '', stderr: '' };
  let logs = '';
  for (const stream of ['stdout', 'stderr'] as const) {
    child[stream].setEncoding('utf8').on('data', (text: string) => {
      output[stream] += text;
      logs += text;
    });
  }
  // A process may exit without reading its input; its outcome tells why.
  child.stdin.on('error', () => {}).end(options.input);
  const exited = new Promise<Outcome>((resolve) =>
    child.once('close', (code) => resolve({ code, ...output })),
  );

  function end(signal: NodeJS.Signals): Promise<Outcome> {
    child.kill(signal);
    const timer = setTimeout(() => child.kill('SIGKILL'), STOP_TIMEOUT_MS);
    return exited.finally(() => clearTimeout(timer));
  }

  return {
    pid,
    exited,
    logs: () => logs,
    signal: (name) => void child.kill(name),
    stop: () => end('SIGTERM'),
    kill: () => end('SIGKILL'),
  };
}

/** Runs a program to its end. */
export async function run(command: string, args: string[], options?: LaunchOptions): Promise<Outcome> {
  return (await launch(command, args, options)).exited;
}

/** Starts a server and waits until its log matches `ready`. A failure shows the log. */
export async function launchServer(
  command: string,
  args: string[],
  ready: RegExp,
  options?: LaunchOptions,
): Promise<Process> {
  const server = await launch(command, args, options);
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!ready.test(server.logs())) {
    const exited = await Promise.race([server.exited, new Promise((resolve) => setTimeout(resolve, 10))]);
    if (exited || Date.now() > deadline) {
      await server.kill();
      const problem = exited ? 'exited before it was ready' : `did not log ${ready}`;
      throw new Error(`${[command, ...args].join(' ')} ${problem}:\n${server.logs()}`);
    }
  }
  return server;
}
