// The page's requests to the HTTP API.

/** An error that may pass, or that a token mends, so that the same request is worth another try. */
export class RetryableError extends Error {}
export class TokenError extends RetryableError {}

let token = "";

export function setToken(text) {
  const stray = text.trim().match(/[^!-~]/u)?.[0];
  if (stray) {
    const found = /\s/.test(stray) ? "a space" : `the character ${stray}`;
    throw new Error(`That token has ${found}, which no token does. Copy it again, without quotes.`);
  }
  token = text.trim();
}

/** Resolves to the reply's status, headers and whole body. */
async function send(path, { headers, ...options } = {}) {
  if (token) headers = { ...headers, Authorization: `Bearer ${token}` };
  try {
    const reply = await fetch(path, { ...options, headers });
    return { status: reply.status, headers: reply.headers, body: await reply.blob() };
  } catch {
    throw new RetryableError("The server does not answer. Check that it is running, and your connection.");
  }
}

async function checked(reply) {
  const { status } = reply;
  if (status === 200) return reply;
  if (status === 401) throw new TokenError(token ? "That token is wrong." : "");
  const detail = (await json(reply).catch(() => null))?.detail ?? `The server answered ${status}.`;
  throw new (status >= 500 || status === 408 ? RetryableError : Error)(detail);
}

export async function json({ body }) {
  return JSON.parse(await body.text());
}

export async function describeModel() {
  return json(await checked(await send("v1/model")));
}

/** An image that the server keeps for a short time under a secret key, so that it is sent only once. */
export class Upload {
  #key = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  #image;
  #sent = false;

  constructor(image) {
    this.#image = image;
  }

  async post(route, query = {}, alphaMap = null) {
    const attempt = (image) => {
      const files = Object.entries({ image, alpha_map: alphaMap }).filter(([, file]) => file);
      const body = files.length ? new FormData() : null;
      for (const [name, file] of files) body.set(name, file);
      return send(`v1/${route}?${new URLSearchParams(query)}`, {
        method: "POST",
        headers: { "X-Upload-Key": this.#key },
        body,
      });
    };
    let reply = this.#sent ? await attempt(null) : null;
    // The server may have dropped the image, or another replica may have answered.
    if (!reply || reply.status === 410) reply = await attempt(this.#image);
    await checked(reply);
    this.#sent = true;
    return reply;
  }
}
