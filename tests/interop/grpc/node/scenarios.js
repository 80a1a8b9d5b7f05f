// The scenarios mostly wait, so they all run at once.
import { after, describe } from 'node:test';
import { consumerScenarios } from './consumers.js';
import { messageScenarios } from './messages.js';

describe('the Node client', { concurrency: true }, () => {
  messageScenarios();
  consumerScenarios();
  // A push consumer would take a whole long poll to shut down.
  after(() => setTimeout(() => process.exit(), 1000));
});
