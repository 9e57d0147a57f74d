// Keeps links and forms working for a query that is too long for an address, by sending them as a POST.

/** A longer address is refused by some proxies. */
const MAX_URL_LENGTH = 6000;

/** @param {URL} url */
function open(url) {
  if (url.href.length <= MAX_URL_LENGTH) return location.assign(url);
  const form = document.createElement("form");
  form.method = "post";
  form.action = url.pathname;
  for (const [name, value] of url.searchParams) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  document.body.append(form);
  form.submit();
  form.remove();
}

/** @param {MouseEvent} event */
function follow(event) {
  const href = event.target instanceof Element ? event.target.closest("a")?.getAttribute("href") : null;
  if (!href?.startsWith("/") || event.defaultPrevented) return;
  const url = new URL(href, location.href);
  // Such a link has only what it adds to the page's query.
  if (url.searchParams.has("within")) {
    const longFilter = document.querySelector("main")?.dataset.longFilter;
    if (!longFilter) return;
    url.searchParams.delete("within");
    url.searchParams.set("q", `${longFilter}\n${url.searchParams.get("q") ?? ""}`);
  } else if (url.href.length <= MAX_URL_LENGTH) return;
  event.preventDefault();
  open(url);
}

/** @param {SubmitEvent} event */
function submit(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "get" || event.defaultPrevented) return;
  const url = new URL(form.action);
  url.search = String(new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)])));
  if (url.href.length <= MAX_URL_LENGTH) return;
  event.preventDefault();
  open(url);
}

export function postLongAddresses() {
  document.addEventListener("click", follow);
  document.addEventListener("submit", submit);
}
