// Requests to the server, with errors that say what to do.
const TOKEN = "onnxferry-token";

/** No other request would fare better. */
export class ServerProblem extends Error {}
export class TokenProblem extends ServerProblem {}

export function setToken(text) {
  sessionStorage.setItem(TOKEN, text);
}

export async function ask(path, options = {}) {
  const token = sessionStorage.getItem(TOKEN);
  if (/[^ -~]/.test(token ?? "")) {
    throw new TokenProblem("That token has a character that none can have, such as a curly quote. Paste it without quotes.");
  }
  let response;
  try {
    response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  } catch {
    throw new ServerProblem("The server does not answer. Check that onnxferry serve is still running, and try again.");
  }
  if (response.status === 401) throw new TokenProblem(token ? "That is not this server's token." : "");
  const answer = await response.json().catch(() => ({ error: `The server failed (${response.status}). Its log says why.` }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}
