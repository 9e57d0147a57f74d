// Follows every link that shows a count on a page, and returns each with that count and with the count that it opens.
async (path) => {
  const open = async (link) => {
    const response = await fetch(link);
    if (!response.ok) throw new Error(`${link} gives ${response.status}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const counted = page.querySelector("#total a.count");
    return counted ? open(counted.getAttribute("href")) : page;
  };
  const numbers = (text) => (text.match(/\d[\d,]*/g) ?? []).map((digits) => Number(digits.replaceAll(",", "")));
  const first = (element) => numbers(element.textContent)[0];
  const total = (page) => (page.querySelector(".viewer, a[href^='/history?']") ? 1 : first(page.querySelector("#total")));
  const groups = (page) => numbers(page.querySelector("#total").textContent.match(/[\d,]+ groups?/)[0])[0];
  const countCell = (link) =>
    [...link.closest("tr").querySelectorAll("td")].find(({ dataset }) => /^(job|line|step|test|group)s$/.test(dataset.label));

  // Each kind has its links, the count that one shows, and the count on the page that it opens.
  const kinds = {
    facet: [".facets .only", (link) => first(link.querySelector(".figure")), total],
    values: [".facets a.small", first, groups],
    bar: [".histogram a", (link) => numbers(link.ariaLabel.split(": ")[1]).reduce((sum, jobs) => sum + jobs), total],
    cell: [".cell .main", (link) => first(link.querySelector("small") ?? link) ?? 1, total],
    "cell's other outcome": [".cell .other", first, total],
    group: [
      "[aria-label=Counts] tbody th:first-child a",
      (link) => first(countCell(link)),
      (page, link) => (countCell(link).dataset.label === "groups" ? groups(page) : total(page)),
    ],
    ranked: [
      ".ranked h3 a",
      (link) => link.closest("li").querySelector(".facts").textContent,
      (page) => page.querySelector(".heading .facts").textContent,
    ],
    "failure's jobs": [".heading a[href*='signature']", first, total],
    saved: [".recent a", first, total],
  };

  const page = await open(path);
  const results = [];
  const known = new Set();
  for (const [kind, [selector, shown, opened]] of Object.entries(kinds)) {
    for (const link of page.querySelectorAll(selector)) {
      const href = link.getAttribute("href");
      known.add(link);
      results.push({ kind, href, shown: shown(link), opened: href && opened(await open(href), link) });
    }
  }
  const hasCount = /\d (of \d|(more )?(job|run|value|line|test|failure)s?\b|failed|passed)/;
  for (const link of page.querySelectorAll("main a")) {
    const isUsersText = link.querySelector("samp") || link.closest("samp, h3, .job, th");
    if (!known.has(link) && !isUsersText && hasCount.test(link.textContent)) {
      results.push({ kind: "unknown to this test", href: link.getAttribute("href"), shown: link.textContent });
    }
  }
  const further = [...page.querySelectorAll(".ranked h3 a, .runs h3 a")].map((link) => link.getAttribute("href"));
  return { results, further };
};
