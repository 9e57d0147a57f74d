// Sends requests to the daemon, and turns each failure into an error that can be shown as it is.

/** The API's own words for these statuses are about headers and bodies. @type {Record<number, string>} */
const REFUSALS = {
  401: "you are signed out; reload the page to sign in",
  404: "it is no longer stored",
};

/**
 * Returns the response if it is a success.
 * @param {string} path
 * @param {Record<string, string>} parameters
 * @param {RequestInit} [options]
 * @param {Record<number, string>} [refusals] messages that replace the daemon's, by status
 */
export async function request(path, parameters, options, refusals) {
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, options).catch(() => null);
  if (!response) throw new Error("whyred does not answer");
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  const message = { ...REFUSALS, ...refusals }[response.status] ?? problem?.detail;
  throw new Error(message ?? `whyred answered with the error ${response.status}`);
}

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));
