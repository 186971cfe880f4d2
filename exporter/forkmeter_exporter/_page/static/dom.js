// Describe elements, and bring the document into line with the description.
//
// Elements that are still wanted stay, so focus, scrolling and a click that has begun outlast a refresh.
// Names come from callers, and text reaches the document only as text nodes, never as markup.

/**
 * `key` keeps an element with its row when rows move. `draw` is given the element, whose inside is then its own.
 * @typedef {{key?: string, draw?: (element: HTMLElement) => void, style?: Record<string, string>,
 *   [name: `on${string}`]: ((event: any) => void) | undefined, [name: string]: unknown}} Properties
 * @typedef {{tag: string, properties: Properties, children: (Described | string)[]}} Described
 * @typedef {Described | string | number | false | null | undefined} Child
 */

/** @type {WeakMap<Node, Described>} */
const described = new WeakMap();

/**
 * @param {string} selector A tag, and any classes after dots.
 * @param {Properties} properties
 * @param {...(Child | Child[])} children
 * @returns {Described}
 */
export function h(selector, properties = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  return {
    tag,
    properties: { ...properties, class: [...classes, properties.class].filter(Boolean).join(" ") || undefined },
    children: children.flat().flatMap((child) => (typeof child === "number" ? String(child) : child || [])),
  };
}

/** @param {HTMLElement} element @param {Described} wanted */
function update(element, wanted) {
  const before = described.get(element)?.properties ?? {};
  described.set(element, wanted);
  for (const name of new Set([...Object.keys(before), ...Object.keys(wanted.properties)])) {
    const value = wanted.properties[name];
    if (name === "key" || name === "draw" || value === before[name]) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on") || name === "value" || name === "selected") Object.assign(element, { [name]: value });
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  if (wanted.properties.draw) wanted.properties.draw(element);
  else show(element, wanted.children);
}

/** @param {Described | string | undefined} each */
const kindOf = (each) => (typeof each === "object" ? `${each.tag} ${each.properties.key ?? ""}` : "text");

/** @param {HTMLElement} parent @param {(Child | Child[])[]} children */
export function show(parent, children) {
  const spare = Map.groupBy(parent.childNodes, (node) => kindOf(described.get(node)));
  const pairs = h("", {}, ...children).children.map((child) => {
    const made = () => (typeof child === "string" ? document.createTextNode("") : document.createElement(child.tag));
    return { child, node: spare.get(kindOf(child))?.shift() ?? made() };
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving an element would take its focus, so the others move around it.
  const fixed = pairs.findIndex(({ node }) => node.contains(document.activeElement));
  let next = /** @type {Node | null} */ (null);
  for (const [at, { node }] of [...pairs.entries()].reverse()) {
    if (at !== fixed && (node.parentNode !== parent || node.nextSibling !== next)) parent.insertBefore(node, next);
    next = node;
  }
  for (const { child, node } of pairs) {
    if (typeof child !== "string") update(/** @type {HTMLElement} */ (node), child);
    else if (node.textContent !== child) node.textContent = child;
  }
}
