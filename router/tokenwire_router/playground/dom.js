// Strings reach the page only as text nodes. The page's policy forbids every way to parse one.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function headline(title, state) {
  const parts = [element("span", "title", title), element("span", `state ${state}`, state)];
  return element("div", "headline", ...parts);
}

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Leaves unchanged text alone, so that a screen reader does not announce it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Fills a list with [value, label] pairs, and leaves an unchanged one alone.
 * A choice that is no longer among them stays chosen, with `absence` after its name.
 */
export function setOptions(select, options, absence) {
  const chosen = select.value;
  const isAbsent = chosen && !options.some(([value]) => value === chosen);
  if (isAbsent && absence) options = [...options, [chosen, `${chosen} (${absence})`]];
  const current = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(current) === JSON.stringify(options)) return;
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value, false, value === chosen)));
}
