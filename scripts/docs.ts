// `npm run docs`: writes the pages that come from the code.
import { writeFileSync } from 'node:fs';
import { COMMAND_PAGE, commandPage } from './command-page.js';

writeFileSync(COMMAND_PAGE, commandPage);
