// Builds elements and patches them into the page. A string only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | (() => void)>} Attributes */

const SVG_TAGS = new Set(["svg", "g", "path", "line", "text", "title"]);

/** @param {Child[]} children */
const withoutEmpty = (children) => children.flatMap((child) => (child ? [child] : []));

/**
 * Builds an element. An attribute that is a function handles clicks, and an empty child is left out.
 * @param {string} tag The element's name with any classes, as in `p.muted`.
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = SVG_TAGS.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  element.classList.add(...classes);

  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else if (value !== false) element.setAttribute(key, value === true ? "" : String(value));
  }
  element.append(...withoutEmpty(children));
  return element;
}

/** @param {Node} node */
const matchKey = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Makes `parent` hold the like of `children`. It keeps the nodes that match by tag and `data-key`, and with them
 * the focus, the selection and the scroll position.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const alike = spare.get(matchKey(node)) ?? [];
    alike.push(node);
    spare.set(matchKey(node), alike);
  }

  const nodes = withoutEmpty(children).map((child) => {
    const wanted = typeof child === "string" ? new Text(child) : child;
    const kept = spare.get(matchKey(wanted))?.shift();
    return kept ? update(kept, wanted) : wanted;
  });
  for (const node of [...spare.values()].flat()) node.remove();

  placeInOrder(parent, nodes);
}

/**
 * @param {Element} parent
 * @param {Node[]} nodes
 */
function placeInOrder(parent, nodes) {
  let next = null;
  for (const node of nodes.toReversed()) {
    // Moving a node drops its focus, so the others move around that one.
    const hasFocus = node.contains(document.activeElement);
    const canStay = node.parentNode === parent && (node.nextSibling === next || hasFocus);
    if (!canStay) parent.insertBefore(node, next);
    next = node;
  }
}

/**
 * Makes `kept` like `wanted`, and returns it.
 * @param {Node} kept
 * @param {Node} wanted
 */
function update(kept, wanted) {
  if (kept instanceof Element && wanted instanceof Element) {
    copyAttributes(kept, wanted);
    patch(kept, ...wanted.childNodes);
  } else if (kept.nodeValue !== wanted.nodeValue) {
    kept.nodeValue = wanted.nodeValue;
  }
  return kept;
}

/**
 * @param {Element} kept
 * @param {Element} wanted
 */
function copyAttributes(kept, wanted) {
  for (const name of kept.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) kept.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  if (kept instanceof HTMLElement && wanted instanceof HTMLElement) kept.onclick = wanted.onclick;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} id */
export const dialogById = (id) => /** @type {HTMLDialogElement} */ (byId(id));
