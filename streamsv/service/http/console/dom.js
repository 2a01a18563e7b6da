export const find = (selector, within = document) => within.querySelector(selector);

/** Text among the children stays text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return made;
}

export const row = (cells, tag = "td") => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...[cell].flat())));

export function complain(error) {
  const text = error ? `Problem: ${error.message ?? error}` : "";
  if (find("#problem").textContent !== text) find("#problem").textContent = text;
}
