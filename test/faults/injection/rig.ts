// A copy of the program whose engine has every call to Redis wrapped, so that the shipped Lua needs no hook.
import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { scratchDir } from '../../support/scratch.js';
import { CLI } from '../../support/servers.js';

const ROOT = new URL('../../../', import.meta.url);

/** In place of a member's id, this lets a test make a call itself, in JSON. `command` runs a client's command, and `report` gives the findings. */
export const ANY_MEMBER = 'any';

const PROBED_ENTRIES = `
local probe = require('injection.probe')
library.batch = probe.wrap(library.batch, function(args) return cmsgpack.unpack(args[2])[6][1] end)
library.call = probe.wrap(library.call, function(args) return args[2] ~= HEARTBEAT and args[2] end)
local call = library.call
function library.call(args, mayWrite)
  if args[1] ~= '${ANY_MEMBER}' then return call(args, mayWrite) end
  if args[2] == 'report' then return cjson.encode(probe.report) end
  local id, request = next(roster.members), cjson.decode(args[3])
  if args[2] ~= 'command' then return call({ id, args[2], cmsgpack.pack(request) }, mayWrite) end
  local namespace = require('namespaces').of(request[2])
  return library.batch({ id, cmsgpack.pack({ 0, false, false, namespace.pattern, false, request, false, false }) }, true)[1]
end
return library`;

function edit(file: string, change: (text: string) => string): void {
  writeFileSync(file, change(readFileSync(file, 'latin1')), 'latin1');
}

/** Returns the path of the copy's command line. */
export function buildProbedProgram(): string {
  const folder = scratchDir();
  const lua = join(folder, 'lua');
  cpSync(new URL('lua', ROOT), lua, { recursive: true });
  for (const name of readdirSync(lua, { recursive: true, encoding: 'utf8' }))
    if (name.endsWith('.lua') && !name.endsWith('prelude.lua'))
      edit(join(lua, name), (text) => `local redis = require('injection.wrapped').redis\n${text}`);
  cpSync(fileURLToPath(new URL('.', import.meta.url)), join(lua, 'injection'), { recursive: true });
  edit(join(lua, 'entry/library.lua'), (text) => text.replace(/return library\s*$/, PROBED_ENTRIES));

  // The bundler finds lua/ from its own place, which the tests' build has written into it.
  const bundler = 'dist/engine/bundle.js';
  const main = join(folder, 'bin/main.js');
  cpSync(dirname(CLI), dirname(main), { recursive: true });
  edit(main, (text) =>
    text.replaceAll(new URL(bundler, ROOT).href, pathToFileURL(join(folder, bundler)).href),
  );
  return main;
}
