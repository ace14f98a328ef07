// The Node client of the differential test: node differential.js http1|http2 BASE WIDTH.
// It sends again what Node's manual says may be: a request that met the end of a kept connection, or a refused stream.
const https = require('node:https');
const http2 = require('node:http2');
const readline = require('node:readline');
const { text } = require('node:stream/consumers');

const [protocol, base, width] = process.argv.slice(2);
const { origin, pathname } = new URL(base);
const agent = new https.Agent({ keepAlive: true });
let session;

const overHTTP1 = (method, path, body) => new Promise((resolve, reject) => {
  const request = https.request(origin + path, { method, agent }, response => resolve(text(response)));
  request.on('error', err => reject(Object.assign(err, { again: request.reusedSocket && ['ECONNRESET', 'EPIPE'].includes(err.code) })));
  request.end(body);
});

const overHTTP2 = (method, path, body) => new Promise((resolve, reject) => {
  if (!session || session.closed || session.destroyed) session = http2.connect(origin).on('error', () => {});
  const stream = session.request({ ':method': method, ':path': path });
  stream.on('response', () => resolve(text(stream)));
  stream.on('error', () => {});
  stream.on('close', () => reject(Object.assign(new Error(`stream closed with ${stream.rstCode}`), {
    again: stream.rstCode === http2.constants.NGHTTP2_REFUSED_STREAM,
  })));
  stream.end(body);
});

async function send(method, path, body) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await (protocol === 'http2' ? overHTTP2 : overHTTP1)(method, path, body);
    } catch (err) {
      if (!err.again || attempt === 100) return `failed ${method} ${path}: ${err.message}\n`;
    }
  }
}

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [round, count, body, fresh] = line.split(' ');
    if (fresh) {
      agent.destroy();
      session?.destroy();
      await new Promise(resolve => setTimeout(resolve, 100));
    }
    let next = 0;
    await Promise.all(Array.from({ length: width }, async () => {
      while (next < 2 * count) {
        const post = next % 2 === 1;
        const path = `${pathname}/${round}/${post ? 'post' : 'get'}/${Math.floor(next++ / 2) + 1}`;
        process.stdout.write(await send(post ? 'POST' : 'GET', path, post ? body : undefined));
      }
    }));
    console.log(`done ${round}`);
  }
  process.exit(0);
})();
