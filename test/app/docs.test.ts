import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { COMMAND_PAGE, commandPage, UNLISTED } from '../../scripts/command-page.js';
import { readers } from '../../src/rewrite/readers/table.js';
import { rewrites } from '../../src/rewrite/rewrites.js';
import { specialFor } from '../../src/router/commands/table.js';

const ROOT = new URL('../../', import.meta.url);

function read(path: string): string {
  return readFileSync(new URL(path, ROOT), 'utf8');
}

function sourcesIn(folder: string): string[] {
  const files = readdirSync(new URL(folder, ROOT), { recursive: true, encoding: 'utf8' });
  return files.filter((file) => /\.(ts|lua)$/.test(file)).map((file) => read(`${folder}/${file}`));
}

test('docs/commands.md is up to date; `npm run docs` writes it', () => {
  expect(readFileSync(COMMAND_PAGE, 'utf8')).toBe(commandPage);
});

test('its examples of other commands are in no table', () => {
  expect(
    UNLISTED.filter((name) => rewrites.has(name) || readers.has(name) || specialFor(name, true)),
  ).toEqual([]);
});

test('docs/errors.md has every error that names Shardlet', () => {
  const source = ['src/links', 'src/router', 'src/rewrite', 'lua'].flatMap(sourcesIn).join('\n');
  const errors = /(['"`])([A-Z]+ Shardlet.*?)\1|context\.refuse\((['"])(.*?)\3/g;
  const pieces = [...source.matchAll(errors)].flatMap((found) => (found[2] ?? found[4]).split(/\$\{.*?\}/));
  expect(pieces.length).toBeGreaterThan(20);
  const page = read('docs/errors.md');
  expect(pieces.filter((piece) => !page.includes(piece)).join('\n')).toBe('');
});

const PAGES = [
  'README.md',
  'CHANGELOG.md',
  ...readdirSync(new URL('docs', ROOT)).map((name) => `docs/${name}`),
].filter((path) => path.endsWith('.md'));

function anchorsOf(text: string): string[] {
  return Array.from(text.matchAll(/^#+ (.*)$/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

test('every link between pages leads to a file and a heading', () => {
  const broken = PAGES.flatMap((page) =>
    Array.from(read(page).matchAll(/\]\((?!https?:)([^)]+)\)/g), ([, link]) => link)
      .filter((link) => {
        const target = new URL(link, new URL(page, ROOT));
        if (!existsSync(target)) return true;
        return target.hash !== '' && !anchorsOf(readFileSync(target, 'utf8')).includes(target.hash.slice(1));
      })
      .map((link) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test('the architecture page names only files that exist, and each gate is in its file', () => {
  const page = read('docs/architecture.md');
  const files = Array.from(page.matchAll(/`([\w-]+\/[\w/.-]+\.(?:ts|lua))`/g), ([, file]) => file);
  expect(
    files.filter((file) => ![file, `src/${file}`].some((path) => existsSync(new URL(path, ROOT)))),
  ).toEqual([]);
  const gates = [...page.matchAll(/^\| [^|]+ \| `([\w.]+)`[^|]* \| `((?:src|lua)\/[^`]+)` \|/gm)];
  expect(gates.length).toBeGreaterThanOrEqual(8);
  expect(gates.filter(([, name, file]) => !read(file).includes(`${name}(`)).map(([, name]) => name)).toEqual(
    [],
  );
});

const FOR_DEVELOPERS = /CHANGELOG|architecture|storage-format|codings|testing/;

test("the user's pages need none of the engine's words", () => {
  const words =
    /\b((a|the|each|its|one) (store|head)|lanes?|roster|engine|pins?|pinned(?! to)|remainder|physical keys?)\b/gi;
  const found = PAGES.filter((page) => !FOR_DEVELOPERS.test(page)).flatMap((page) =>
    Array.from(read(page).matchAll(words), ([word]) => `${page}: ${word}`),
  );
  expect(found).toEqual([]);
});
