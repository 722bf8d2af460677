import { type LevelWithSilent, type Logger, pino } from 'pino';
import pretty from 'pino-pretty';

/** JSON lines, or readable ones on a terminal. The default is stderr, which leaves stdout to a tool's result. */
export function createLogger(
  level: LevelWithSilent,
  stream: typeof process.stdout | typeof process.stderr = process.stderr,
): Logger {
  const destination = stream.isTTY
    ? pretty({ destination: stream.fd, sync: true, singleLine: true, ignore: 'hostname' })
    : pino.destination({ dest: stream.fd, sync: true });
  return pino({ level, formatters: { level: (label) => ({ level: label }) } }, destination);
}
