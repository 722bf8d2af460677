/** An error that the user can act on. It is shown as its message alone, with no stack. */
export class Failure extends Error {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
