// Makes a chart one tab stop, with a roving tabindex: the arrow keys move among its links.

/** @typedef {HTMLElement | SVGElement} Link */

/**
 * Returns the nearest link in the next row above or below.
 * @param {Link[]} links
 * @param {Link} current
 * @param {number} direction 1 for down, and -1 for up
 */
function inNextRow(links, current, direction) {
  const own = current.getBoundingClientRect();
  /** @param {Link} link */
  const distance = (link) => {
    const box = link.getBoundingClientRect();
    const gap = direction > 0 ? box.top - own.bottom : own.top - box.bottom;
    return gap < -1 ? Infinity : gap + Math.abs(box.left + box.right - own.left - own.right);
  };
  const distances = links.map(distance);
  const least = Math.min(...distances);
  return least < Infinity ? links[distances.indexOf(least)] : undefined;
}

/** @param {Element} chart */
export function makeOneTabStop(chart) {
  const links = /** @type {Link[]} */ ([...chart.querySelectorAll("a[href]")]);
  let current = links[0];
  for (const link of links) link.tabIndex = link === current ? 0 : -1;
  // Firefox would also stop at a box that scrolls.
  chart.closest(".scrolls")?.setAttribute("tabindex", "-1");
  chart.addEventListener("keydown", (event) => {
    if (!(event instanceof KeyboardEvent) || event.altKey || event.ctrlKey || event.metaKey) return;
    const from = /** @type {Link} */ (event.target);
    /** @type {Record<string, () => Link | undefined>} */
    const moves = {
      ArrowLeft: () => links[links.indexOf(from) - 1],
      ArrowRight: () => links[links.indexOf(from) + 1],
      ArrowUp: () => inNextRow(links, from, -1),
      ArrowDown: () => inNextRow(links, from, 1),
      Home: () => links[0],
      End: () => links.at(-1),
    };
    const next = moves[event.key]?.();
    if (!next || !current) return;
    event.preventDefault();
    current.tabIndex = -1;
    current = next;
    current.tabIndex = 0;
    current.focus();
  });
}
